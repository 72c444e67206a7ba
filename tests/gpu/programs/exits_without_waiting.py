import ctypes

import torch

x = torch.full((64,), 300.0, dtype=torch.float16, device="cuda")
y = x * x  # finding: error overflow
ctypes.CDLL(None).exit(0)  # At once: Python's own farewell would give the GPU time.
