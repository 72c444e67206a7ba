"""Trains a point classifier with an entropy penalty on its predictions."""

import argparse
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.set_num_threads(1)
torch.manual_seed(0)


class EntropyPenalty(nn.Module):
    def forward(self, probs: Tensor) -> Tensor:
        if args.fixed:
            probs = probs.float()
        log_probs = torch.log(probs.clamp(min=1e-8))
        entropy = -(probs * log_probs).sum(dim=1)
        return entropy.mean() / math.log(probs.shape[1])


class PointClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(8, 32), nn.ReLU())
        self.head = nn.Linear(32, 5)
        self.penalty = EntropyPenalty()

    def forward(self, points: Tensor, labels: Tensor) -> Tensor:
        logits = self.head(self.encoder(points))
        return F.cross_entropy(logits, labels) + 0.1 * self.penalty(logits.softmax(dim=1))


centres = torch.randn(5, 8) * 0.6
model = PointClassifier()
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
scaler = torch.amp.GradScaler("cpu")
losses = []
for step in range(40):
    labels = torch.randint(5, (64,))
    points = centres[labels] + 0.5 * torch.randn(64, 8)
    if step in (12, 27):
        points[:4] *= 100
    with torch.autocast("cpu", dtype=torch.float16):
        loss = model(points, labels)
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    losses.append(loss.item())
    print(f"step {step} loss {losses[-1]:.4f}")
print(f"final loss {sum(losses[-5:]) / 5:.4f}")
