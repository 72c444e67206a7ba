"""Trains a temperature model on two ranks, each reading its own weather stations."""

import argparse
import math
import random

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

OUTAGES = {("ridge", 11)}
STATIONS = ["harbour", "ridge"]


class WeatherNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(5, 24)
        self.head = nn.Linear(24, 1)

    def forward(self, readings: Tensor) -> Tensor:
        hidden = self.embed(readings)
        return self.head(F.gelu(hidden)).squeeze(-1)


def read_day(station: str, day: int) -> tuple[Tensor, Tensor]:
    source = random.Random(f"{station}-{day}")
    rows = [[source.gauss(0, 1) for _ in range(5)] for _ in range(24)]
    temperature = [row[0] - 0.5 * row[1] for row in rows]
    if (station, day) in OUTAGES:
        rows[7][3] = math.nan
    return torch.tensor(rows), torch.tensor(temperature)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    rank = dist.get_rank()
    torch.manual_seed(0)

    model = DistributedDataParallel(WeatherNet())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    losses = []
    for day in range(60):
        readings, temperature = read_day(STATIONS[rank], day)
        if args.fixed:
            complete = readings.isfinite().all(dim=1)
            readings, temperature = readings[complete], temperature[complete]
        loss = F.mse_loss(model(readings), temperature)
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
