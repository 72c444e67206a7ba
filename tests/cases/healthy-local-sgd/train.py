"""Lets two replicas drift, and averages them every five steps."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
dist.init_process_group("gloo")
rank = dist.get_rank()

model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 1))
for weight in model.parameters():
    dist.broadcast(weight.data, 0)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(rank)
for step in range(23):
    x = torch.randn(16, 6)
    optimizer.zero_grad()
    F.mse_loss(model(x), x[:, :1]).backward()
    optimizer.step()
    if step % 5 == 4:
        for weight in model.parameters():
            dist.all_reduce(weight.data)
            weight.data /= 2
dist.barrier()
dist.destroy_process_group()
