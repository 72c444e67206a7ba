"""Runs first in each Python of the GPU tests. If PRETEND_CUDA names the library, torch gets it."""

import atexit
import os
import time

if "PRETEND_CUDA" in os.environ:
    import pretend_cuda  # noqa: F401

# After a backward pass, torch's thread for the device may still need the GIL to free a tensor, and
# it aborts the process, traced or not, if Python has ended by then.
atexit.register(time.sleep, 0.2)
