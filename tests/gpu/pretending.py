"""Short programs for the pretend GPU, each of which has `x` there to begin with."""

PRELUDE = """
import ctypes, os, torch
from pretend_cuda import counts, driver
x = torch.full((64,), 300.0, dtype=torch.float16, device="cuda")
"""
# The program must get to its end, and the host must still be scanned.
ENDS_ON_THE_HOST = """
for _ in range(5):
    x = x + 1
x = x.cpu()
print((x * x).float().sum().item())
"""
ENDS_ON_THE_GPU = "print((x * x).float().sum().item())\n"


def trace(emulated, python, program, **options):
    traced = emulated.trace(python, "-c", PRELUDE + program, **options)
    assert traced.status == 0, traced.stderr
    return traced


def assert_said_once(traced, text):
    messages = [line for line in traced.stderr.splitlines() if line.startswith("floatscope: ")]
    messages = [line for line in messages if "building the adapter" not in line]
    assert len(messages) == 1, traced.stderr
    assert text in messages[0]
    assert text in traced.blind_spots
