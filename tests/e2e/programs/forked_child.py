"""A child that is forked after tracing began has a trace of its own."""

import os

import torch

x = torch.full((4,), 300.0).half()
if os.fork() == 0:
    (x * x).sum().item()  # finding: error overflow op=aten::mul
    os._exit(0)
assert os.wait()[1] == 0
(x + x).sum().item()
