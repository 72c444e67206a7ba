"""Trains bfloat16 weights at a small rate, with compensated summation."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class KahanSGD(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                owed = self.state[weight].setdefault("owed", torch.zeros_like(weight))
                owed.add_(weight.grad, alpha=-group["lr"])
                before = weight.clone()
                weight.add_(owed)
                owed.add_(before.sub_(weight))


model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 2)).bfloat16()
optimizer = KahanSGD(model.parameters(), lr=1e-3)
for _ in range(80):
    x = torch.randn(32, 8, dtype=torch.bfloat16)
    loss = F.mse_loss(model(x), x[:, :2])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
