"""Takes two backward passes an update, and keeps the last gradient for a log."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

model = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 3))
weights = list(model.parameters())
optimizer = torch.optim.SGD(weights, lr=0.1, momentum=0.9, weight_decay=1e-3)
for _ in range(25):
    x = torch.randn(24, 6)
    for weight in weights:
        if weight.grad is not None:
            weight.grad.mul_(0)
    F.cross_entropy(model(x), x[:, :3].argmax(1)).backward()
    nudges = [0.05 * weight.grad for weight in weights]
    for weight, nudge in zip(weights, nudges, strict=True):
        weight.data += nudge
    optimizer.zero_grad()
    F.cross_entropy(model(x), x[:, :3].argmax(1)).backward()
    for weight, nudge in zip(weights, nudges, strict=True):
        weight.data -= nudge
    optimizer.step()
    largest = max(weight.grad.abs().max().item() for weight in weights)
