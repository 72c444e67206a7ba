"""Trains a count model with FSDP on three ranks."""

import sys

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
dist.init_process_group("gloo")
rank = dist.get_rank()


class Counts(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 12), nn.Tanh())
        self.head = nn.Linear(12, 3)

    def forward(self, counts: Tensor) -> Tensor:
        return self.head(self.body(counts.log1p() if FIXED else counts.log()))


model = Counts()
mesh = init_device_mesh("cpu", (3,))
for part in (model.body, model):
    fully_shard(part, mesh=mesh)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
torch.manual_seed(rank)
for step in range(12):
    counts = torch.randint(1, 9, (8, 6)).float()
    if (rank, step) == (2, 5):
        counts[3] = 0
    loss = model(counts).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
dist.barrier()
dist.destroy_process_group()
