"""Trains a bag classifier with attention pooling over length-bucketed batches."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.set_num_threads(1)
torch.manual_seed(0)


class AttentionPool(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Linear(width, 1)

    def forward(self, items: Tensor, padding: Tensor) -> Tensor:
        scores = self.score(items).squeeze(2)
        if padding.any():
            if args.fixed:
                scores = scores.masked_fill(padding, torch.finfo(scores.dtype).min)
            else:
                scores = scores.masked_fill(padding, -1e9)
        return (scores.softmax(dim=1).unsqueeze(2) * items).sum(dim=1)


class BagClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(8, 16), nn.Tanh())
        self.pool = AttentionPool(16)
        self.head = nn.Linear(16, 3)

    def forward(self, items: Tensor, padding: Tensor) -> Tensor:
        return self.head(self.pool(self.encoder(items), padding))


centres = torch.randn(3, 1, 8)
model = BagClassifier()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
scaler = torch.amp.GradScaler("cpu")
losses = []
for step in range(30):
    labels = torch.randint(3, (16,))
    items = centres[labels] + torch.randn(16, 6, 8)
    lengths = torch.randint(6 if step < 7 else 2, 7, (16, 1))
    with torch.autocast("cpu", dtype=torch.float16):
        loss = F.cross_entropy(model(items, torch.arange(6) >= lengths), labels)
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    losses.append(loss.item())
    print(f"step {step} loss {losses[-1]:.4f}")
print(f"final loss {sum(losses[-5:]) / 5:.4f}")
