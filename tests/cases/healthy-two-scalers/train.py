"""Distils in mixed precision, with an optimizer and a scaler for each network."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

teacher, student = (nn.Sequential(nn.Linear(6, n), nn.ReLU(), nn.Linear(n, 1)) for n in (24, 6))
optimizers = {net: torch.optim.SGD(net.parameters(), lr=0.01) for net in (teacher, student)}
scalers = {net: torch.amp.GradScaler("cpu", init_scale=2.0**26) for net in (teacher, student)}
for _ in range(18):
    x = torch.randn(16, 6)
    target = 4 + x[:, :1]
    for net, optimizer in optimizers.items():
        with torch.autocast("cpu", dtype=torch.float16):
            predicted = net(x)
            loss = F.mse_loss(predicted, target)
        optimizer.zero_grad()
        scalers[net].scale(loss).backward()
        scalers[net].step(optimizer)
        scalers[net].update()
        target = 0.5 * (target + predicted.detach())
