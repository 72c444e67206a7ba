"""Clips scaled gradients to a scaled limit, with a new scaler in each epoch."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(5):
    scaler = torch.amp.GradScaler("cpu")
    for _ in range(20):
        x = torch.randn(32, 6)
        with torch.autocast("cpu", dtype=torch.float16):
            loss = F.mse_loss(model(x), 3 + x[:, :1])
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5 * scaler.get_scale())
        scaler.step(optimizer)
        scaler.update()
