"""Learns a lookup in float16 with no scaler, until its gradients vanish."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

model = nn.Sequential(nn.Embedding(12, 16), nn.Linear(16, 600))
optimizer = torch.optim.Adam(model.parameters(), lr=0.08)
for _ in range(120):
    tokens = torch.randint(12, (32,))
    with torch.autocast("cpu", dtype=torch.float16):
        loss = F.cross_entropy(model(tokens), 7 * tokens)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
