"""The programs of tests/cases: each fault is named once, and each healthy run is quiet."""

import json

import pytest
from driver import ROOT, blamed_line, torchrun

CASES = {
    file.parent.name: json.loads(file.read_text())
    for file in sorted((ROOT / "tests/cases").glob("*/expect.json"))
}


def program_of(name):
    return ROOT / "tests/cases" / name / "train.py"


def trace_case(floatscope, python, name, *flags):
    for package in CASES[name]["needs"]:
        if floatscope.execute(python, "-c", f"import {package}").returncode != 0:
            pytest.skip(f"{python} has no {package}")
    ranks = CASES[name]["ranks"]
    launcher = torchrun(python, ranks) if ranks > 1 else [python]
    return floatscope.trace(*launcher, program_of(name), *flags)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["kinds"]])
def test_fault_is_named(floatscope, python, name):
    expected = CASES[name]
    traced = trace_case(floatscope, python, name)
    assert [f["severity"] for f in traced.findings].count("error") == 1, traced.stderr
    finding = traced.findings[0]
    assert finding["kind"] in expected["kinds"]
    for field in ("phase", "module", "step", "rank"):
        assert expected[field] is None or finding.get(field) == expected[field], field
    if expected["code"]:
        line = blamed_line(finding, program_of(name))
        assert any(code in line for code in expected["code"])
    assert traced.report["ranks"] == expected["ranks"]


@pytest.mark.parametrize("name", CASES)
def test_healthy_run_is_quiet(floatscope, python, name):
    traced = trace_case(floatscope, python, name, *(["--fixed"] if CASES[name]["kinds"] else []))
    traced.assert_quiet()
    assert traced.report["steps"] > 0
