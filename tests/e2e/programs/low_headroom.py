"""A near miss is one warning, however many operators hand the value on."""

import torch

model = torch.nn.Sequential(torch.nn.Linear(4, 4, bias=False), torch.nn.ReLU()).half()
torch.nn.init.constant_(model[0].weight, 1.0)
for size in (100.0, 12000.0, 500.0):
    x = torch.full((2, 4), size).half()
    model(x)  # finding: warning low-headroom module=0 step=1
