"""Trains a half-precision autoencoder on faint images."""

import sys

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)

model = nn.Sequential(nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 64)).half()
master = [weight.detach().float() for weight in model.parameters()]
optimizer = torch.optim.Adam(master, lr=1e-3, eps=1e-14)
scale = 2.0**16 if FIXED else 1.0
for _ in range(30):
    images = torch.rand(256, 64, dtype=torch.float16)
    loss = 1e-3 * F.mse_loss(model(images).float(), images.float())
    model.zero_grad()
    (loss * scale).backward()
    for kept, weight in zip(master, model.parameters(), strict=True):
        kept.grad = weight.grad.float() / scale
    optimizer.step()
    for kept, weight in zip(master, model.parameters(), strict=True):
        weight.data.copy_(kept)
print(f"final loss {loss.item():.3e}")
