"""`diff` on pairs of runs whose difference is known."""

import pytest
from driver import SUBJECTS

MLP = SUBJECTS / "mlp.py"
HALF = "--dtype float16"


@pytest.fixture
def diff(floatscope, warm, python):
    def compare(flags_a, flags_b, program_b=MLP, ranks=1):
        for folder, program, flags in (("a", MLP, flags_a), ("b", program_b, flags_b)):
            command = [*warm(python, ranks), program, *flags.split()]
            floatscope.succeed(floatscope.executable, "run", "-o", folder, "--", *command)
        return floatscope.json("diff", "a", "b")

    return compare


def of_kind(report, kind):
    return [finding for finding in report["findings"] if finding["kind"] == kind]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("", ""),
        (HALF + " --steps 150", HALF + " --steps 150"),
        ("--steps 100", "--steps 131"),
        ("", "--scale 1024"),
        ("--scale 64", "--scale -1000"),
        ("", "--accumulate 8"),
    ],
)
def test_equal_runs_give_nothing(floatscope, diff, a, b):
    report = diff(a, b)
    assert report["findings"] == report["diff"]["dtypes"] == report["diff"]["layers"] == []
    assert report["diff"]["compared"] > 20
    assert floatscope("diff", "a", "b").stdout.count("no difference beyond rounding") == 1


def test_moved_lines_and_a_renamed_model_are_no_difference(floatscope, diff):
    moved = floatscope.write("moved.py", "\n" * 7 + MLP.read_text().replace("Net", "Model"))
    report = diff(HALF, HALF, moved)
    assert report["findings"] == report["diff"]["only_in_a"] == report["diff"]["only_in_b"] == []


def test_a_planted_dtype_change(floatscope, diff):
    report = diff(HALF + " --island --scale 256", HALF + " --scale -1024")
    (finding,) = [finding for finding in report["findings"] if finding["severity"] != "note"]
    assert (finding["kind"], finding["module"]) == ("dtype-change", "body")
    rows = [(row["op"], row["dtype_a"], row["dtype_b"]) for row in report["diff"]["dtypes"]]
    assert rows == [("aten::addmm", "float32", "float16"), ("aten::relu", "float32", "float16")]
    assert "`body` is float32 in A and float16 in B" in floatscope("diff", "a", "b").stdout


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_mixed_precision_alone_is_no_sudden_change(diff, dtype):
    report = diff("--steps 60", f"--steps 60 --dtype {dtype} --scale 1024")
    assert of_kind(report, "dtype-change")[0]["module"] == "stem"
    assert [f["severity"] for f in of_kind(report, "numerical-change")] in ([], ["note"])


@pytest.mark.parametrize(
    ("a", "b", "where"),
    [
        ("", "--gain 1.001", {"step": 0, "module": "gain"}),
        (HALF, HALF + " --gain 1.01 --gain-from 5", {"step": 5, "module": "gain"}),
        ("", HALF + " --scale 512 --gain 1.3", {"step": 0, "module": "gain"}),
        ("", "--lr 0.0101", {"step": 0, "phase": "optimizer"}),
        ("", "--accumulate 8 --summed", {"step": 0, "op": "aten::ones_like"}),
        ("", "--extra", {"step": 0, "module": "head"}),
        ("--weight 1e-6", HALF + " --weight 1e-6", {"step": 0, "phase": "backward"}),
    ],
)
def test_a_planted_numerical_change(diff, a, b, where):
    report = diff(a, b)
    (finding,) = of_kind(report, "numerical-change")
    assert finding["severity"] == "warning"
    assert {name: finding.get(name) for name in where} == where
    if "--extra" in b:
        assert [layer["module"] for layer in report["diff"]["only_in_b"]] == ["extra"]
    if "--weight" in b:
        assert report["diff"]["findings_only_in_b"][0]["kind"] == "gradient-underflow"


def test_ranks_give_one_finding_and_the_layers_that_differ_most(diff):
    report = diff("", "--gain 3", ranks=2)
    (finding,) = report["findings"]
    assert finding["other_ranks"] == [1]
    rows = {row["module"]: row for row in report["diff"]["layers"]}
    assert rows["gain"]["max_b"] / rows["gain"]["max_a"] == pytest.approx(3, rel=0.1)


def test_an_overflow_is_the_largest_difference(diff):
    report = diff("--gain 1e5", HALF + " --gain 1e5")
    assert "has inf or NaN in B alone" in of_kind(report, "numerical-change")[0]["message"]
    assert (report["diff"]["layers"][0]["module"], report["diff"]["layers"][0]["distance"]) == (
        "gain",
        1,
    )


def test_masks_of_different_types_are_no_difference(floatscope, warm, python):
    program = """
import sys, torch
x = torch.ones(4, dtype=getattr(torch, sys.argv[1]))
x + torch.where(x > 0, torch.full_like(x, torch.finfo(x.dtype).min), 0)
"""
    for dtype in ("float32", "float16"):
        floatscope("run", "-o", dtype, "--", *warm(python), "-c", program, dtype)
    assert of_kind(floatscope.json("diff", "float32", "float16"), "numerical-change") == []


def test_runs_with_nothing_in_common_are_refused(floatscope):
    floatscope.trace("true")
    result = floatscope("diff", "trace", "trace")
    assert (result.returncode, result.stdout) == (2, "")
    assert "no operator in common" in result.stderr
    assert "name a trace folder" in floatscope("diff", "trace", "absent").stderr
