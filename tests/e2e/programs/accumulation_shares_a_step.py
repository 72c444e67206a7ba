"""Micro-batches of one update are one step, and an update that the scaler skips counts."""

import torch

layer = torch.nn.Linear(4, 4)
torch.nn.init.constant_(layer.weight, 1.0)
optimizer = torch.optim.SGD(layer.parameters(), lr=1e-4)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24)
for step in range(12):  # steps: 12
    for part in range(3):
        x = torch.full((2, 4), 3e4 if (step, part) == (9, 1) else 1.0)
        with torch.autocast("cpu", dtype=torch.float16):
            y = layer(x)  # finding: error overflow step=9 phase=forward module= root=Linear
        scaler.scale(y.float().mean() / 3).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
