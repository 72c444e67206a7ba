"""Trains with DDP and a step schedule."""

import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
dist.init_process_group("gloo")
rank = dist.get_rank()

model = nn.parallel.DistributedDataParallel(
    nn.Sequential(nn.Linear(7, 9), nn.ELU(), nn.Linear(9, 1))
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 12, gamma=0.5)
torch.manual_seed(rank)
for _ in range(30):
    x = torch.randn(16, 7)
    loss = F.mse_loss(model(x), x[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if rank == 0 or FIXED:
        schedule.step()
dist.barrier()
dist.destroy_process_group()
