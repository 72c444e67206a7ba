"""Trains a classifier in mixed precision, adding a clustering term after a warm-up."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WARMUP_STEPS = 12


class ClusterPenalty(nn.Module):
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        self.fixed = fixed

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        points = embeddings.float()
        squared = (points[:, None] - points[None]).square().sum(-1)
        if self.fixed:
            squared = squared.clamp(min=1e-6)
        distance = squared.sqrt()
        return distance[labels[:, None] == labels[None]].mean()


class Classifier(nn.Module):
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 8))
        self.head = nn.Linear(8, 4)
        self.cluster = ClusterPenalty(fixed)

    def forward(self, x: Tensor, labels: Tensor, cluster_weight: float) -> Tensor:
        embeddings = self.encoder(x)
        loss = F.cross_entropy(self.head(embeddings), labels)
        if cluster_weight:
            loss = loss + cluster_weight * self.cluster(embeddings, labels)
        return loss


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)

    centres = torch.randn(4, 12)
    model = Classifier(args.fixed)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    scaler = torch.amp.GradScaler("cpu")
    losses = []
    for step in range(100):
        labels = torch.randint(4, (32,))
        x = centres[labels] + 0.7 * torch.randn(32, 12)
        with torch.autocast("cpu", dtype=torch.float16):
            loss = model(x, labels, 0.05 if step >= WARMUP_STEPS else 0.0)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    print(f"final loss {sum(losses[-10:]) / 10:.4f}")


if __name__ == "__main__":
    main()
