"""The input does not fit, so the fault is autocast's own cast and not the product."""

import torch

model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(4, 4))
with torch.autocast("cpu", dtype=torch.float16):
    y = model(torch.full((2, 4), 1e5))  # finding: error overflow op=aten::_to_copy module=1
print(y.sum().item())
