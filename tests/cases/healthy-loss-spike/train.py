"""Meets a few wild batches, and recovers."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

model = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for step in range(150):
    x = torch.randn(32, 4) * (300 if step in (40, 41, 148) else 1)
    loss = F.mse_loss(model(x), x.prod(1, keepdim=True).tanh())
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
