"""Infinities and huge constants that the program puts in on purpose."""

import numpy as np
import torch

torch.manual_seed(0)
future = torch.ones(4, 4).triu(1).bool()
lowest = torch.finfo(torch.float16).min
made_once = torch.full((4, 4), -torch.inf).triu(1).half()
from_numpy = torch.from_numpy(np.triu(np.full((4, 4), -np.inf, np.float16), 1))
maskers = [
    lambda scores: scores.masked_fill(future, -torch.inf),
    lambda scores: scores.masked_fill(future, lowest),
    lambda scores: scores + made_once,
    lambda scores: scores + from_numpy,
    lambda scores: scores + future.half() * -30000.0,
    lambda scores: scores - future.half() * 30000.0,
    lambda scores: scores + future.half() * lowest,
    lambda scores: torch.where(future, torch.tensor(-torch.inf).half(), scores),
    lambda scores: -(-scores).masked_fill(future, torch.inf),
]
layer = torch.nn.Linear(4, 4).half()
optimizer = torch.optim.SGD(layer.parameters(), lr=0.01)
for _ in range(20):
    scores = layer(torch.randn(4, 4).half())
    optimizer.zero_grad()
    sum(mask(scores).softmax(-1)[:, 0].mean() for mask in maskers).backward()
    optimizer.step()
