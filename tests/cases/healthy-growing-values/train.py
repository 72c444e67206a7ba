"""Learns a value function whose targets, loss and weights all grow."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

value = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(value.parameters(), lr=0.02)
for _ in range(400):
    state = torch.rand(32, 4)
    with torch.no_grad():
        alive = torch.rand(32, 1) > 0.02
        target = 1 + 0.995 * alive * value(torch.rand(32, 4))
    loss = F.mse_loss(value(state), target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
