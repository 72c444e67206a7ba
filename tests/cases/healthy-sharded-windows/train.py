"""Trains with FSDP in bfloat16, two micro-batches an update."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

torch.manual_seed(0)
dist.init_process_group("gloo")
rank = dist.get_rank()

model = nn.Sequential(nn.Linear(6, 15), nn.LayerNorm(15), nn.GELU(), nn.Linear(15, 3))
policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
mesh = init_device_mesh("cpu", (2,))
for part in (model[0], model):
    fully_shard(part, mesh=mesh, mp_policy=policy)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
torch.manual_seed(rank)
for _ in range(10):
    for _ in range(2):
        x = torch.randn(8, 6)
        (F.mse_loss(model(x).float(), x[:, :3]) / 2).backward()
    optimizer.step()
    optimizer.zero_grad()
dist.barrier()
dist.destroy_process_group()
