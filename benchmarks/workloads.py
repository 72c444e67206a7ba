"""Trains one workload for a few seconds, and prints its median step time in seconds."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

WARM_UP_STEPS = 5
# The median is taken over groups, so that each holds one step that `--every 20` scans.
GROUP_STEPS = 20
# With the CPU's batches, a GPU would wait for the host in every workload.
GPU_BATCH_SCALE = 128


def convolutions(scale: int) -> tuple[nn.Module, Tensor]:
    layers = [
        (nn.Conv2d(32, 32, 3, padding=1), nn.LeakyReLU(), nn.BatchNorm2d(32)) for _ in range(8)
    ]
    return nn.Sequential(*sum(layers, ())), torch.randn(2 * scale, 32, 32, 128)


def transformer(scale: int) -> tuple[nn.Module, Tensor]:
    layers = [nn.TransformerEncoderLayer(256, 4, 1024, 0.0, batch_first=True) for _ in range(4)]
    return nn.Sequential(*layers), torch.randn(4 * scale, 128, 256)


def tiny_operators(_scale: int) -> tuple[nn.Module, Tensor]:
    layers = [(nn.Linear(32, 32), nn.LayerNorm(32), nn.GELU()) for _ in range(16)]
    return nn.Sequential(*sum(layers, ())), torch.randn(16, 32)


WORKLOADS: dict[str, Callable[[int], tuple[nn.Module, Tensor]]] = {
    workload.__name__: workload for workload in (convolutions, transformer, tiny_operators)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, default=3.0)
    args = parser.parse_args()
    on_gpu = args.device == "cuda"

    torch.manual_seed(0)
    model, batch = WORKLOADS[args.workload](GPU_BATCH_SCALE if on_gpu else 1)
    model, batch = model.to(args.device), batch.to(args.device)
    target = torch.randn_like(batch)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def seconds_per_step(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            with torch.autocast(args.device, dtype=torch.bfloat16, enabled=on_gpu):
                loss = nn.functional.mse_loss(model(batch), target)
            loss.backward()
            optimizer.step()
        if on_gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps

    seconds_per_step(WARM_UP_STEPS)
    times = [seconds_per_step(GROUP_STEPS)]
    while sum(times) * GROUP_STEPS < args.seconds:
        times.append(seconds_per_step(GROUP_STEPS))
    print(statistics.median(times))


if __name__ == "__main__":
    main()
