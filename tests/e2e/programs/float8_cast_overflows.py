"""e4m3fn has no infinity, and e5m2 has."""

import torch

x = torch.tensor([1.0, 1e5])
narrow = x.to(torch.float8_e5m2)  # finding: error overflow dtype=float8_e5m2
print(narrow.float().sum().item())
