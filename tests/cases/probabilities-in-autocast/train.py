"""Trains a tagger whose loss takes probabilities."""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)

model = nn.Linear(12, 5)
criterion = nn.BCEWithLogitsLoss() if FIXED else nn.BCELoss()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(10):
    x = torch.randn(16, 12)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        logits = model(x)
        loss = criterion(logits if FIXED else logits.sigmoid(), (x[:, :5] > 0).float())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
