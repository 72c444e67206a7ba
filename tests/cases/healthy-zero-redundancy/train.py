"""Trains with DDP, a branch that is sometimes unused, and a partitioned optimizer."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer

torch.manual_seed(0)
dist.init_process_group("gloo")
rank = dist.get_rank()


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Linear(6, 6)
        self.heads = nn.ModuleList(nn.Linear(6, 1) for _ in range(2))

    def forward(self, x, head):
        return self.heads[head](self.trunk(x).relu())


model = nn.parallel.DistributedDataParallel(
    Branches(), find_unused_parameters=True, gradient_as_bucket_view=True
)
optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01)
torch.manual_seed(rank)
for step in range(15):
    x = torch.randn(8, 6)
    optimizer.zero_grad()
    F.mse_loss(model(x, int(step % 3 == rank)), x[:, :1]).backward()
    optimizer.step()
dist.barrier()
dist.destroy_process_group()
