"""With this folder on PYTHONPATH, and PRETEND_CUDA naming the library, Python has a pretend GPU."""

import os

if "PRETEND_CUDA" in os.environ:
    import pretend_cuda  # noqa: F401
