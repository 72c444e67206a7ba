"""Runs each file of programs/, with every build of torch."""

import pytest
from driver import PROGRAMS, assert_as_commented


@pytest.mark.parametrize("program", sorted(PROGRAMS.glob("*.py")), ids=lambda path: path.stem)
def test_program(floatscope, warm, each_python, program):
    # multiprocessing starts the main module again, so it must be the program.
    command = [each_python] if "multiprocessing" in program.read_text() else warm(each_python)
    assert_as_commented(floatscope.trace(*command, program), program)
