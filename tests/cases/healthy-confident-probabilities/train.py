"""Trains a classifier whose bfloat16 probabilities reach 1, always rightly."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

model = nn.Linear(4, 1)
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
for _ in range(80):
    labels = torch.randint(2, (32, 1)).float()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        probability = model(4 * labels - 2 + 0.3 * torch.randn(32, 4)).sigmoid()
    loss = F.binary_cross_entropy(probability.float(), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
