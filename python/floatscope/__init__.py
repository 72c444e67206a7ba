"""Finds why a block of PyTorch code goes NaN, or quietly learns worse.

with floatscope.trace() as t:
    train()
t.findings
"""

from floatscope._block import Trace, trace
from floatscope._native import FloatscopeError
from floatscope._report import Record

__all__ = ["FloatscopeError", "Record", "Trace", "trace"]
