"""Splits one layer between two ranks, whose parameters are meant to differ."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
dist.init_process_group("gloo")
rank = dist.get_rank()

torch.manual_seed(rank)
shard = nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, 2, bias=False))
optimizer = torch.optim.SGD(shard.parameters(), lr=0.05)
torch.manual_seed(7)
for _ in range(12):
    x = torch.randn(16, 6)
    part = shard(x)
    whole = part.detach().clone()
    dist.all_reduce(whole)
    optimizer.zero_grad()
    F.mse_loss(part + (whole - part.detach()), x[:, :2]).backward()
    optimizer.step()
dist.barrier()
dist.destroy_process_group()
