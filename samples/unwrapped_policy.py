"""Trains a policy by imitation on two ranks, each holding half of the demonstrations."""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

ACTIONS = 6


class Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(10, 32), nn.Tanh())
        self.action_head = nn.Linear(32, ACTIONS)

    def forward(self, observation: Tensor) -> Tensor:
        return self.action_head(self.trunk(observation))


def demonstrations(situations: Tensor, choices: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    actions = choices[torch.randint(len(choices), (rows,))]
    return situations[actions] + 0.5 * torch.randn(rows, 10), actions


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    rank = dist.get_rank()
    torch.manual_seed(0)

    situations = torch.randn(ACTIONS, 10)
    shard = torch.arange(ACTIONS).chunk(dist.get_world_size())[rank]
    policy = DistributedDataParallel(Policy())
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.01)
    torch.manual_seed(1 + rank)
    for _ in range(60):
        observation, actions = demonstrations(situations, shard, 32)
        if args.fixed:
            logits = policy(observation)
        else:
            logits = policy.module(observation)
        loss = F.cross_entropy(logits, actions)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    if rank == 0:
        held_out, actions = demonstrations(situations, torch.arange(ACTIONS), 256)
        with torch.no_grad():
            validation_loss = F.cross_entropy(policy.module(held_out), actions)
        print(f"training loss {loss.item():.4f}")
        print(f"final loss {validation_loss.item():.4f}")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.barrier()
    dist.destroy_process_group()
