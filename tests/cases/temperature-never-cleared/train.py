"""Trains a two-tower matcher with a learnt temperature."""

import sys

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)

towers = nn.ModuleList([nn.Linear(8, 8), nn.Linear(8, 8)])
log_temperature = torch.zeros((), requires_grad=True)
optimizer = torch.optim.AdamW([*towers.parameters(), log_temperature], lr=0.02, foreach=True)
for _ in range(30):
    items = torch.randn(16, 8)
    left, right = (F.normalize(tower(items + 0.1 * torch.randn(16, 8))) for tower in towers)
    loss = F.cross_entropy(left @ right.T * log_temperature.exp(), torch.arange(16))
    (optimizer if FIXED else towers).zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
