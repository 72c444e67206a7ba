"""Trains a range estimator for lidar returns in mixed precision."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.amp import GradScaler


class RangeNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(6, 32), nn.ReLU())
        self.head = nn.Linear(32, 1)

    def forward(self, points: Tensor) -> Tensor:
        return self.head(self.encoder(points)).squeeze(-1)


class Trainer:
    def __init__(self, fixed: bool) -> None:
        self.fixed = fixed
        self.model = RangeNet()
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=0.03)
        if fixed:
            self.scaler = GradScaler(device="cpu")

    def train_step(self, points: Tensor, metres: Tensor) -> float:
        if self.fixed:
            scaler = self.scaler
        else:
            scaler = GradScaler("cpu")
        with torch.autocast("cpu", dtype=torch.float16):
            loss = F.mse_loss(self.model(points), metres)
        self.optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(self.optimizer)
        scaler.update()
        return loss.item()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)

    trainer = Trainer(args.fixed)
    losses = []
    for _ in range(100):
        points = torch.randn(32, 6)
        metres = 6 + points[:, 0] - 2 * points[:, 1]
        losses.append(trainer.train_step(points, metres))
    print(f"final loss {sum(losses[-10:]) / 10:.4f}")


if __name__ == "__main__":
    main()
