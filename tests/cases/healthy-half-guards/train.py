"""Trains a half-precision model with guards that are void but never needed."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Gate(nn.Module):
    def forward(self, x):
        weights = x.sigmoid() + 0.1
        return x * weights / (weights.sum(1, keepdim=True) + 1e-9)


model = nn.Sequential(nn.Linear(6, 8), Gate(), nn.Linear(8, 2)).half()
optimizer = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.9)
for _ in range(60):
    x = torch.randn(32, 6, dtype=torch.float16)
    loss = F.mse_loss(model(x), x[:, :2] + 0.3 * torch.randn_like(x[:, :2]))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
