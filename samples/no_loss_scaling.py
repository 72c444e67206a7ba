"""Trains a per-pixel network that predicts small displacements, in mixed precision."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PIXELS = 1024
METRES_PER_UNIT = 0.0015


class DisplacementNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Linear(4, 16)
        self.body = nn.Linear(16, 16)
        self.head = nn.Linear(16, 1)
        nn.init.normal_(self.head.weight, std=0.02)

    def forward(self, pixels: Tensor) -> Tensor:
        features = torch.tanh(self.body(torch.tanh(self.stem(pixels))))
        return METRES_PER_UNIT * self.head(features).float()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)

    model = DisplacementNet()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, eps=1e-12)
    if args.fixed:
        scaler = torch.amp.GradScaler("cpu")
    else:
        scaler = torch.amp.GradScaler("cpu", enabled=False)
    losses = []
    for _ in range(120):
        pixels = torch.randn(PIXELS, 4)
        target = 2 * METRES_PER_UNIT * pixels[:, :1] * pixels[:, 1:2]
        with torch.autocast("cpu", dtype=torch.float16):
            loss = F.mse_loss(model(pixels), target)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    print(f"final loss {sum(losses[-10:]) / 10:.3e}")


if __name__ == "__main__":
    main()
