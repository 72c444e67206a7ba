"""Trains a demand forecaster on two ranks that exchange compressed gradients."""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch._C._distributed_c10d import GradBucket
from torch.nn.parallel import DistributedDataParallel

LOSS_SCALE = 512
SALE_DAY = 14


class Forecaster(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(6, 24)
        self.output = nn.Linear(24, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(torch.tanh(self.hidden(x))).squeeze(-1)


def compress_hook(fixed: bool, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    gradients = bucket.buffer()
    if fixed:
        packed, divisor = (gradients / dist.get_world_size()).half(), 1
    else:
        packed, divisor = gradients.half(), dist.get_world_size()
    work = dist.all_reduce(packed, async_op=True)
    return work.get_future().then(lambda done: done.value()[0].float() / divisor)


def orders(day: int) -> tuple[Tensor, Tensor]:
    rows, uplift = (96, 20.0) if day == SALE_DAY else (24, 0.0)
    x = torch.randn(rows, 6)
    return x, x[:, 0] - 0.5 * x[:, 1] + uplift


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    rank = dist.get_rank()
    torch.manual_seed(0)

    model = DistributedDataParallel(Forecaster())
    model.register_comm_hook(args.fixed, compress_hook)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    torch.manual_seed(1 + rank)
    losses = []
    for day in range(80):
        x, demand = orders(day)
        loss = F.l1_loss(model(x), demand, reduction="sum")
        optimizer.zero_grad()
        (loss * LOSS_SCALE).backward()
        for parameter in model.parameters():
            assert parameter.grad is not None
            parameter.grad.div_(LOSS_SCALE * len(x))
        optimizer.step()
        losses.append(loss.item() / len(x))
    if rank == 0:
        print(f"final loss {sum(losses[-10:]) / 10:.4f}")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.barrier()
    dist.destroy_process_group()
