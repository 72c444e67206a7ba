"""Trains a regression network with DistributedDataParallel."""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


class Regressor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(8, 32)
        self.output = nn.Linear(32, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(torch.tanh(self.hidden(x)))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    rank = dist.get_rank()
    torch.manual_seed(0)

    mapping = torch.randn(8, 2) / 3
    model = DistributedDataParallel(Regressor())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    torch.manual_seed(1 + rank)
    losses = []
    for step in range(80):
        x = torch.randn(32, 8)
        loss = F.mse_loss(model(x), x @ mapping)
        if rank == 0:
            if step % 20 == 0:
                print(f"step {step} loss {loss.item():.4f}")
            optimizer.zero_grad()
        elif args.fixed:
            optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    if rank == 0:
        print(f"final loss {sum(losses[-10:]) / 10:.4f}")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.barrier()
    dist.destroy_process_group()
