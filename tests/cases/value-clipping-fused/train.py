"""Trains with a fused optimizer and clips each gradient element."""

import sys

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)

model = nn.Sequential(nn.Linear(6, 16), nn.Mish(), nn.Linear(16, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, fused=True)
scaler = torch.amp.GradScaler("cpu", init_scale=4096)
for _ in range(20):
    x = torch.randn(32, 6)
    with torch.autocast("cpu", dtype=torch.float16):
        loss = F.smooth_l1_loss(model(x), x[:, :2])
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    if FIXED:
        scaler.unscale_(optimizer)
    nn.utils.clip_grad_value_(model.parameters(), 0.5, foreach=True)
    scaler.step(optimizer)
    scaler.update()
print(f"final loss {loss.item():.4f}")
