"""Trains a sequence regressor on windows of six micro-batches, in mixed precision."""

import sys

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Conv1d(3, 16, 3, padding=1)
        self.out = nn.Conv1d(16, 3, 1)

    def forward(self, series):
        return self.out(F.silu(self.mix(series)))


model = Forecaster()
optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)
scaler = torch.amp.GradScaler("cpu", init_scale=128)
for index in range(6 * 25):
    series = torch.randn(4, 3, 8)
    with torch.autocast("cpu", dtype=torch.float16):
        loss = F.mse_loss(model(series), 2 * series.roll(1, 2))
    scaler.scale(loss / 6 if FIXED else loss).backward()
    if index % 6 == 5:
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
print(f"final loss {loss.item():.4f}")
