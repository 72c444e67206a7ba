"""Trains one workload for a few seconds, and prints its median step time in seconds."""

import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

WARM_UP_STEPS = 5
# The median is taken over groups, so that each holds one step that `--every 20` scans.
GROUP_STEPS = 20
SECONDS = 3.0


def convolutions() -> tuple[nn.Module, Tensor]:
    layers = [
        (nn.Conv2d(32, 32, 3, padding=1), nn.LeakyReLU(), nn.BatchNorm2d(32)) for _ in range(8)
    ]
    return nn.Sequential(*sum(layers, ())), torch.randn(2, 32, 32, 128)


def transformer() -> tuple[nn.Module, Tensor]:
    layers = [nn.TransformerEncoderLayer(256, 4, 1024, 0.0, batch_first=True) for _ in range(4)]
    return nn.Sequential(*layers), torch.randn(4, 128, 256)


def tiny_operators() -> tuple[nn.Module, Tensor]:
    layers = [(nn.Linear(32, 32), nn.LayerNorm(32), nn.GELU()) for _ in range(16)]
    return nn.Sequential(*sum(layers, ())), torch.randn(16, 32)


WORKLOADS: dict[str, Callable[[], tuple[nn.Module, Tensor]]] = {
    workload.__name__: workload for workload in (convolutions, transformer, tiny_operators)
}


def main() -> None:
    torch.manual_seed(0)
    model, batch = WORKLOADS[sys.argv[1]]()
    target = torch.randn_like(batch)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def seconds_per_step(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(batch), target).backward()
            optimizer.step()
        return (time.perf_counter() - start) / steps

    seconds_per_step(WARM_UP_STEPS)
    times: list[float] = []
    while sum(times) * GROUP_STEPS < SECONDS:
        times.append(seconds_per_step(GROUP_STEPS))
    print(statistics.median(times))


if __name__ == "__main__":
    main()
