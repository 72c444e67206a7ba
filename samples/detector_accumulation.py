"""Trains a small single-anchor grid detector on synthetic feature maps."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ANCHOR = 2.0


class BoxHead(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.predict = nn.Conv2d(channels, 5, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        offset, log_size, objectness = self.predict(features).split([2, 2, 1], dim=1)
        size = ANCHOR * torch.exp(log_size)
        return offset.sigmoid(), log_size, size, objectness


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(nn.Conv2d(4, 32, 1), nn.LeakyReLU(0.1))
        self.head = BoxHead(32)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.head(self.backbone(images))


def make_batch() -> tuple[Tensor, tuple[Tensor, ...]]:
    images = torch.randn(8, 4, 5, 5)
    centre, size = images[:, :2].sigmoid(), ANCHOR * (0.5 * images[:, 2:]).exp()
    return images, (centre, size, (images[:, :1] > 0).float())


def detection_loss(prediction: tuple[Tensor, ...], truth: tuple[Tensor, ...]) -> Tensor:
    centre, log_size, size, objectness = prediction
    true_centre, true_size, occupied = truth
    overlap = torch.minimum(size, true_size).prod(1, keepdim=True)
    union = size.prod(1, keepdim=True) + true_size.prod(1, keepdim=True) - overlap
    errors = (centre - true_centre).square() + (log_size - (true_size / ANCHOR).log()).square()
    per_cell = 2 * errors.sum(1, keepdim=True) + 0.1 * (1 - overlap / union)
    box_loss = (per_cell * occupied).sum() / occupied.sum()
    return box_loss + F.binary_cross_entropy_with_logits(objectness, occupied)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--accumulate", type=int, default=8)
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)

    model = Detector()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.07, momentum=0.9)
    warmup = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.05, total_iters=15)
    losses = []
    for _ in range(50):
        for _ in range(args.accumulate):
            images, truth = make_batch()
            loss = detection_loss(model(images), truth)
            losses.append(loss.item())
            if args.fixed:
                loss = loss / args.accumulate
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        warmup.step()
    print(f"final loss {sum(losses[-8:]) / 8:.4f}")


if __name__ == "__main__":
    main()
