"""Trains a residual regressor with accumulation and a batch-scaled learning rate."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ACCUMULATE = 8
BASE_RATE = 0.1
WARMUP_STEPS = 60


class Regressor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Linear(10, 24)
        self.block = nn.Sequential(nn.Linear(24, 24), nn.ReLU(), nn.Linear(24, 24))
        self.head = nn.Linear(24, 3)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.stem(x)
        return self.head(hidden + self.block(hidden))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)

    mapping = torch.randn(10, 3) / 2
    model = Regressor()
    if args.fixed:
        peak_rate = BASE_RATE
    else:
        peak_rate = BASE_RATE * ACCUMULATE * 2
    optimizer = torch.optim.SGD(model.parameters(), lr=peak_rate)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1.0, (step + 1) / WARMUP_STEPS)
    )
    losses = []
    for _ in range(80):
        optimizer.zero_grad()
        for _ in range(ACCUMULATE):
            x = torch.randn(16, 10)
            loss = F.mse_loss(model(x), x @ mapping + 0.1 * torch.randn(16, 3))
            (loss / ACCUMULATE).backward()
            losses.append(loss.item())
        optimizer.step()
        schedule.step()
    print(f"final loss {sum(losses[-16:]) / 16:.4f}")


if __name__ == "__main__":
    main()
