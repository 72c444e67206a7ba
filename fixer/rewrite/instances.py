"""Recipes for one instance of a module, whose line is shared or lies in a library."""

import ast
import keyword
import re

from expressions import bounds
from source import Json, Program, Refusal, Source, name_of

HELPER = '''

def run_in_float32(module, result_dtype=None):
    """Keeps one module out of half precision."""

    class Float32(type(module)):
        def forward(self, *args, **kwargs):
            args = [a.float() if torch.is_tensor(a) and a.is_floating_point() else a for a in args]
            device = next(a.device for a in [*args, *kwargs.values()] if torch.is_tensor(a))
            with torch.autocast(device.type, enabled=False):
                result = super().forward(*args, **kwargs)
            return result if result_dtype is None else result.to(result_dtype)

    module.float().__class__ = Float32
'''
WRAPPERS = re.compile(r"Parallel|DDP|FSDP|compile|prepare")
MAKERS = re.compile(r"from_pretrained|create_model")


def path_from(root: str, module: str) -> str:
    parts = module.split(".") if module else []
    if not all(
        part.isdigit() or (part.isidentifier() and not keyword.iskeyword(part)) for part in parts
    ):
        return f"{root}.get_submodule({module!r})"
    return root + "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in parts)


def called_names(program: Program, stack: list[Json]) -> list[str]:
    """What the user's frames were calling, outermost first."""
    names = []
    for place in reversed(program.own(stack)):
        source = program[place["file"]]
        for call in source.all(ast.Call):
            if call.lineno <= place["line"] <= (call.end_lineno or 0):
                names.append(source.code(call.func))
    return names


def find_model(program: Program, recipe: Json) -> tuple[Source, ast.stmt, str]:
    """The root module's name, and the statement after which it has its final dtype."""
    called = called_names(program, recipe["stack"])
    found = []
    for place in reversed(program.own(recipe["stack"])):
        source = program[place["file"]]
        for assignment in source.all(ast.Assign):
            calls = [name_of(call) for call in source.all(ast.Call, assignment.value)]
            name = source.code(assignment.targets[0])
            makes = recipe["root"] in calls or any(map(MAKERS.search, calls))
            if (
                calls
                and not isinstance(assignment.targets[0], ast.Tuple)
                and (makes or name in called)
            ):
                rank = (name not in called, recipe["root"] not in calls, not makes)
                found.append((rank, source, assignment, name, any(map(WRAPPERS.search, calls))))
    if not found:
        raise Refusal(f"no assignment of the {recipe['root']} was found in the working folder")
    _, source, assignment, name, wrapped = min(found, key=lambda entry: entry[0])
    last: ast.stmt = assignment
    casts = re.compile(rf"({re.escape(name)} = )?{re.escape(name)}\.(half|bfloat16|to)\(")
    for statement in getattr(source.parents[assignment], "body", []):
        if statement.lineno > last.lineno and casts.match(source.code(statement)):
            last = statement
    return source, last, name + ".module" if wrapped else name


def widen_modules(program: Program, recipe: Json) -> None:
    source, statement, root = find_model(program, recipe)
    calls = [f"run_in_float32({path_from(root, module)})" for module in recipe["modules"]]
    if recipe["dtype"]:
        calls[-1] = f"{calls[-1][:-1]}, torch.{recipe['dtype']})"
    if calls[-1] in source.text:
        raise Refusal("it runs in float32 already")
    source.need_torch()
    if "def run_in_float32(" not in source.text:
        after = source.last_import()
        # There are blank lines after the imports already.
        spaced = not "".join(source.lines[after.end_lineno :][:2]).strip()
        source.insert_after(after, HELPER[:-1] if spaced else HELPER)
    source.insert_after(statement, "\n".join(calls))


def clamp_module(program: Program, recipe: Json) -> None:
    source, statement, root = find_model(program, recipe)
    hook = f"lambda module, inputs, output: output.clamp({bounds(recipe)})"
    module = path_from(root, recipe["modules"][0])
    source.insert_after(statement, f"{module}.register_forward_hook(\n    {hook}\n)")
