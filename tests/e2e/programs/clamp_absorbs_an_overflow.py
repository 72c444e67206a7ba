"""An overflow that the program handles is a note, not an alarm."""

import torch

x = torch.full((4,), 300.0).half()
y = x * x  # finding: note overflow dtype=float16
print(y.clamp(max=1000).sum().item())
