"""`check`: its verdicts, baselines and settings."""

# ruff: noqa: E501

import json

import pytest
from driver import OVERFLOW, SUBJECTS

MLP = SUBJECTS / "mlp.py"
# `gain` then has about 3.3 bits of headroom.
NEAR = ["--dtype", "float16", "--gain", "2500"]
SUPPRESS = 'kind = "overflow"\nmodule = "{}"\nreason = "it is clamped later"\n'


@pytest.fixture
def check(floatscope, warm, python):
    def run(*flags, args=NEAR, program=MLP, **options):
        command = ["--", *warm(python), program, *args]
        result = floatscope("check", "--format", "json", *flags, *command, **options)
        return result.returncode, json.loads(result.stdout)

    return run


def failures(report):
    return [(f["kind"], f.get("module")) for f in report["findings"] if f["gate"] == "failed"]


@pytest.mark.parametrize("gain", ["2500", "6100"])  # The second is at the warning's own bound.
def test_five_seeds_pass_against_one_baseline(check, gain):
    assert check("--write-baseline", "base.toml", args=[*NEAR, "--gain", gain])[0] == 0
    for seed in "12345":
        status, report = check(
            "--baseline", "base.toml", args=[*NEAR, "--gain", gain, "--seed", seed]
        )
        assert (status, report["check"]["verdict"]) == (0, "passed")
        assert report["check"]["compared"] > 5


def test_lost_headroom_fails_and_names_the_layer(floatscope, check):
    check("--write-baseline", "base.toml")
    status, report = check("--baseline", "base.toml", args=[*NEAR, "--gain", "7500"])
    assert (status, failures(report)) == (1, [("headroom-regression", "gain")])
    (finding,) = report["findings"]
    assert finding["baseline_headroom_bits"] - finding["headroom_bits"] == pytest.approx(
        1.6, abs=0.2
    )
    assert (
        "headroom of `mul` in `gain` fell from"
        in floatscope("check", "--baseline=base.toml").stdout
    )
    assert floatscope("check", "--baseline=base.toml", "--tolerance=2").returncode == 0
    assert floatscope("check", "--baseline=base.toml", "--within=1").returncode == 0


def test_a_loss_far_from_the_limit_passes_but_a_narrower_type_does_not(check):
    check("--write-baseline", "base.toml", args=["--dtype", "float16"])
    assert check("--baseline", "base.toml", args=[*NEAR, "--gain", "100"])[0] == 0
    status, report = check("--write-baseline", "base.toml", "--min-headroom", "4", args=NEAR[2:])
    assert status == 0
    assert "saw no narrow dtype" in report["notices"][0]
    assert failures(check("--baseline", "base.toml")[1]) == [("headroom-regression", "gain")]


def test_moved_lines_leave_the_baseline_as_it_is_and_layers_are_listed(floatscope, check):
    check("--write-baseline", "base.toml")
    check(
        "--write-baseline", "moved.toml", program=floatscope.write("m.py", "\n" + MLP.read_text())
    )
    text = (floatscope.folder / "base.toml").read_text()
    assert (floatscope.folder / "moved.toml").read_text() == text
    entries = [line for line in text.splitlines() if "op = " in line]
    assert entries == sorted(entries)

    status, report = check(
        "--baseline=base.toml", "--write-baseline=more.toml", args=[*NEAR, "--extra"]
    )
    assert (status, {layer["module"] for layer in report["check"]["added"]}) == (0, {"extra"})
    assert {layer["module"] for layer in check("--baseline=more.toml")[1]["check"]["removed"]} == {
        "extra"
    }


def test_a_new_warning_fails_only_against_a_baseline(floatscope, check):
    faint = ["--dtype", "float16", "--weight", "1e-6"]
    check("--write-baseline", "base.toml")
    status, report = check("--baseline", "base.toml", args=faint)
    assert (status, failures(report)[0][0]) == (1, "gradient-underflow")
    assert floatscope("check", "--fail-on", "WARNING").returncode == 1
    assert floatscope("check", "--write-baseline", "base.toml").returncode == 0
    assert floatscope("check", "--baseline", "base.toml").returncode == 0


def test_min_headroom(floatscope, check):
    status, report = check("--min-headroom", "4")
    assert (status, failures(report)) == (1, [("low-headroom", "gain")])
    assert floatscope("check", "--min-headroom", "2.5").returncode == 0
    for wrong in ("-1", "nan", "much"):
        assert "a number of bits" in floatscope("check", f"--min-headroom={wrong}").stderr


def test_the_command_keeps_standard_output_unless_that_is_parsed(floatscope, warm, python):
    result = floatscope("check", "mine", "--", *warm(python), MLP)
    assert result.stdout.startswith("trained\n")
    assert "check passed" in result.stdout
    result = floatscope("check", "mine", "--force", "--format=json", "--", *warm(python), MLP)
    assert json.loads(result.stdout)["steps"] == 8
    assert "trained\n" in result.stderr
    assert "DIR chooses another folder" in floatscope("check", "mine", "--", "true").stderr
    assert "needs a command" in floatscope("check", "mine", "--every", "2").stderr


def test_it_cannot_judge(floatscope, check, warm, python):
    def problem(*flags, **options):
        status, report = check("--write-baseline", "none.toml", *flags, **options)
        assert (status, report["check"]["verdict"]) == (2, "inconclusive")
        assert not (floatscope.folder / "none.toml").exists()
        return report["check"]["problems"][0]

    assert "the command failed" in problem(args=["--status", "3"])
    assert "no process ran a torch operator" in problem(program="-c", args=["pass"])
    assert "ranks 1 and 2 of 3" in problem(env={"RANK": 0, "WORLD_SIZE": 3})
    other = 'floatscope-baseline = 1\nlayers = [{root="X", op="a", dtype="float16", headroom=3}]'
    assert "no layer of the baseline" in problem(
        "--baseline", floatscope.write("other.toml", other)
    )
    assert floatscope("check", "--steps", "50:", "--", python, MLP).returncode == 2
    assert floatscope("check", "--", "no-such-command").returncode == 2
    assert floatscope("check", "absent").returncode == 2

    floatscope.trace(*warm(python), MLP)
    largest = max((floatscope.folder / "trace").iterdir(), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-5])
    assert floatscope("check", "trace").returncode == 2


def test_an_error_fails_and_spares_the_baseline(floatscope, check):
    check("--write-baseline", "base.toml")
    before = (floatscope.folder / "base.toml").read_text()
    status, report = check("--write-baseline=base.toml", program="-c", args=[OVERFLOW + "exit(3)"])
    assert (status, failures(report)) == (1, [("overflow", "square")])
    assert (floatscope.folder / "base.toml").read_text() == before
    floatscope.write("train.py", "precious")
    assert "is no baseline" in floatscope("check", "--write-baseline", "train.py").stderr
    assert (floatscope.folder / "train.py").read_text() == "precious"


def test_suppressions(floatscope, check):
    assert check(program="-c", args=[OVERFLOW])[0] == 1
    floatscope.write("pyproject.toml", "[[tool.floatscope.suppress]]\n" + SUPPRESS.format("squ*"))
    finding = floatscope.json("check")["findings"][0]
    assert (finding["gate"], finding["gate_reason"]) == ("suppressed", "it is clamped later")
    floatscope.write("floatscope.toml", "[[suppress]]\n" + SUPPRESS.format("head.*"))
    result = floatscope("check")
    assert result.returncode == 1
    assert "the suppression of overflow in `head.*` matched no finding" in result.stdout
    assert floatscope("check", "--config", "pyproject.toml").returncode == 0


def test_a_suppressed_error_is_not_announced_while_the_command_runs(floatscope, warm, python):
    floatscope.write("floatscope.toml", "[[suppress]]\n" + SUPPRESS.format("squ*"))
    result = floatscope("check", "--", *warm(python), "-c", OVERFLOW + "import time; time.sleep(1)")
    assert (result.returncode, "floatscope found" in result.stderr) == (0, False)


def test_line_ends_a_bom_and_key_order_do_not_matter(floatscope, check):
    check("--write-baseline", "base.toml")
    check(args=[*NEAR, "--gain", "7500"])
    settings = ['baseline = "base.toml"', "tolerance = 0.5", 'fail-on = "error"']
    floatscope.write("floatscope.toml", "\n".join(settings))
    plain = floatscope("check")
    assert plain.returncode == 1

    def reorder(line):
        return (
            "{" + ",".join(reversed(line.strip(" {},").split(","))) + "}," if "{" in line else line
        )

    baseline = [
        reorder(line) for line in (floatscope.folder / "base.toml").read_text().splitlines()
    ]
    for name, lines in (
        ("floatscope.toml", settings[::-1]),
        ("base.toml", baseline[2:] + baseline[:2]),
    ):
        (floatscope.folder / name).write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert floatscope("check").stdout == plain.stdout


BASELINE = 'floatscope-baseline = 1\nlayers = [\n{op="a", dtype="float16", headroom=3},\n'


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("floatscope.toml", "\n\nmin_headrom = 2", ":3: `min_headrom` is no key here; the nearest is `min-headroom`"),
        ("floatscope.toml", "#\r\n[[supress]]\r\n", ":2: `supress` is no key here; the nearest is `suppress`"),
        ("floatscope.toml", '[[suppress]]\nkind = "overflow"', ":1: `reason` is missing"),
        ("floatscope.toml", '[[suppress]]\nreason="r"\nkind="overflw"', ":3: `kind` cannot be `overflw`; the nearest value is `overflow`"),
        ("floatscope.toml", 'tolerance = "1"', ":1: `tolerance` must be a number"),
        ("floatscope.toml", "within = 1\nwithin 2", ":2: this is not valid TOML"),
        ("pyproject.toml", "[project]\nx=1\n[tool.floatscope]\nfailon=1", ":4: `failon` is no key here; the nearest is `fail-on`"),
        ("base.toml", BASELINE + '{op="a", dtype="b", hedroom=3}]', ":4: `hedroom` is no key here; the nearest is `headroom`"),
        ("base.toml", "floatscope-baseline = 2\nnew = 1", ":1: `floatscope-baseline` is 2, and this floatscope reads 1"),
        ("base.toml", "", ":1: `floatscope-baseline` is missing"),
    ],
)  # fmt: skip
def test_a_bad_file_is_refused_before_the_command_runs(floatscope, name, text, message):
    floatscope.write("base.toml", BASELINE + "]")
    floatscope.write(name, text)
    result = floatscope("check", "--baseline", "base.toml", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (2, "")
    assert name + message in result.stderr
