"""Trains a deep half-precision network with a mistyped learning rate."""

import sys

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)

layers = [part for _ in range(5) for part in (nn.Linear(24, 24), nn.LeakyReLU(0.3))]
model = nn.Sequential(*layers, nn.Linear(24, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3 if FIXED else 3.0)
warmup = torch.optim.lr_scheduler.LinearLR(optimizer, 0.001, total_iters=40)
scaler = torch.amp.GradScaler("cpu", init_scale=1)
for _ in range(60):
    x = torch.randn(32, 24)
    with torch.autocast("cpu", dtype=torch.float16):
        loss = F.cross_entropy(model(x), x[:, :4].argmax(1))
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    warmup.step()
print(f"final loss {loss.item():.4f}")
