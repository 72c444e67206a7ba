"""Optimizers with no forward pass between them share a step."""

import torch

first, second = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
optimizers = [torch.optim.Adam(first.parameters()), torch.optim.SGD(second.parameters(), lr=0.1)]
for _ in range(5):  # steps: 5
    second(first(torch.ones(1, 2))).sum().backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
