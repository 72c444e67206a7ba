"""Runs each file of programs/, with every build of torch."""

import pytest
from driver import PROGRAMS, assert_as_commented


@pytest.mark.parametrize("program", sorted(PROGRAMS.glob("*.py")), ids=lambda path: path.stem)
def test_program(floatscope, each_python, program):
    assert_as_commented(floatscope.trace(each_python, program), program)
