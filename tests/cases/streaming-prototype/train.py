"""Averages the embeddings of a stream into one prototype."""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)

encoder = nn.Sequential(nn.Linear(5, 32), nn.Softplus()).bfloat16()
total = torch.zeros(32, dtype=torch.float32 if FIXED else torch.bfloat16)
with torch.no_grad():
    for row in encoder(torch.randn(1500, 5, dtype=torch.bfloat16)):
        total = total + row
print(f"final loss {total.float().mean().item() / 1500:.4f}")
