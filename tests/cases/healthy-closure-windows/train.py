"""Accumulates micro-batches of unequal size, the last one inside a closure."""

import functools

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

model = nn.Sequential(nn.Linear(5, 10), nn.ReLU(), nn.Linear(10, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, nesterov=True, foreach=True)


def micro_batch(rows, total, first):
    x = torch.randn(rows, 5)
    loss = F.mse_loss(model(x), x[:, :1]) * rows / total
    if first:
        optimizer.zero_grad(set_to_none=False)
    loss.backward()


for step in range(30):
    sizes = [[8, 3, 12], [6], [9, 9, 2, 5]][step % 3]
    for index, rows in enumerate(sizes[:-1]):
        micro_batch(rows, sum(sizes), index == 0)
    optimizer.step(functools.partial(micro_batch, sizes[-1], sum(sizes), len(sizes) == 1))
