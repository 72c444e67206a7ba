"""Runs each file of programs/, with every build of torch.

A program states its one finding in a comment on the line to be blamed:

    y = x * x  # finding: error overflow step=3 module=square

Without such a comment it must raise no alarm. `# steps: 5` checks the count of steps.
"""

import re

import pytest
from driver import PROGRAMS, blamed_line


@pytest.mark.parametrize("program", sorted(PROGRAMS.glob("*.py")), ids=lambda path: path.stem)
def test_program(floatscope, each_python, program):
    text = program.read_text()
    traced = floatscope.trace(each_python, program)
    if steps := re.search(r"# steps: (\d+)", text):
        assert traced.report["steps"] == int(steps[1]), traced.stderr
    expected = re.search(r"# finding: (\S+) (\S+)(.*)", text)
    if expected is None:
        traced.assert_quiet()
        return

    assert traced.status == 0, traced.stderr
    assert len(traced.findings) == 1, traced.stderr
    finding = traced.findings[0]
    assert (finding["severity"], finding["kind"]) == expected.group(1, 2), traced.stderr
    assert "# finding:" in blamed_line(finding, program), traced.stderr
    for field, value in (pair.split("=") for pair in expected[3].split()):
        assert str(finding.get(field)) == value, traced.stderr
