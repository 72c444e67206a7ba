"""Adapts a confident objectness scorer to a new definition of an object."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.set_num_threads(1)
torch.manual_seed(0)


class Objectness(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(16)
        self.score = nn.Linear(16, 1)

    def forward(self, features: Tensor, present: Tensor) -> Tensor:
        logits = self.score(self.norm(features)).squeeze(1)
        if args.fixed:
            return F.binary_cross_entropy_with_logits(logits, present)
        confidence = torch.sigmoid(logits)
        return F.binary_cross_entropy(confidence, present)


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.adapter = nn.Linear(16, 16)
        self.objectness = Objectness()

    def forward(self, features: Tensor, present: Tensor) -> Tensor:
        return self.objectness(features + 0.1 * self.adapter(features), present)


old_rule, new_rule = torch.linalg.qr(torch.randn(16, 2)).Q.T
model = Detector()
with torch.no_grad():  # start from the scorer of the earlier task
    model.objectness.score.weight.copy_(6 * old_rule)
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
scaler = torch.amp.GradScaler("cpu")
losses = []
for step in range(26):
    features = torch.randn(512, 16)
    present = (features @ new_rule > 0).float()
    with torch.autocast("cpu", dtype=torch.float16):
        loss = model(features, present)
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    losses.append(loss.item())
    print(f"step {step} loss {losses[-1]:.4f}")
print(f"final loss {sum(losses[-5:]) / 5:.4f}")
