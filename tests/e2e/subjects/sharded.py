"""`sharded.py STYLE BAD_STEP` trains 4 steps on each rank; rank 1 overflows in that one."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn


class Square(nn.Module):
    gain = 1.0

    def forward(self, x):
        x = (x * self.gain).half()
        return (x * x).float()  # The fault.


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.square, self.down = nn.Linear(4, 8), Square(), nn.Linear(8, 4)

    def forward(self, x):
        return self.down(self.square(self.up(x)))


def wrap(model, style):
    if style == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    if style == "fsdp2":
        from torch.distributed.fsdp import fully_shard

        fully_shard(model.up, mesh=mesh)
        return fully_shard(model, mesh=mesh)
    from torch.distributed.tensor import parallel

    plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
    return parallel.parallelize_module(model, mesh, plan)


def train(style, bad_step):
    torch.manual_seed(0)
    net = Net()
    model = wrap(net, style)
    optimizer = torch.optim.AdamW(model.parameters())
    torch.manual_seed(0 if style == "dtensor" else dist.get_rank())
    for step in range(4):
        net.square.gain = 1e4 if (step, dist.get_rank()) == (bad_step, 1) else 1.0
        loss = model(torch.randn(8, 4)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    dist.barrier()


def spawned(index, style, bad_step):
    nn.Linear(1, 1)(torch.ones(1)).sum()  # An operator, before there is a group.
    # Not the index, so that only the group can tell.
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=1 - index, world_size=2)
    train(style, bad_step)
    os._exit(0)  # Old versions of gloo can hang as they are torn down.


if __name__ == "__main__":
    style, bad_step = sys.argv[1], int(sys.argv[2])
    if style == "spawn":
        torch.ones(1).exp()
        torch.multiprocessing.spawn(spawned, ("ddp", bad_step), nprocs=2)
    else:
        dist.init_process_group("gloo")
        train(style, bad_step)
        os._exit(0)
