"""Trains a speaker model with statistics pooling inside a checkpoint."""

import sys

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)


class Pooling(nn.Module):
    def forward(self, frames: Tensor) -> Tensor:
        variance = frames.var(dim=1, unbiased=False)
        return (variance + 1e-5 if FIXED else variance) ** 0.5


class Speaker(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.frame = nn.Linear(4, 8)
        self.pool = Pooling()
        self.head = nn.Linear(8, 3)

    def forward(self, audio: Tensor) -> Tensor:
        return self.head(checkpoint(self.pool, self.frame(audio), use_reentrant=True))


model = Speaker()
optimizer = torch.optim.NAdam(model.parameters(), lr=0.01)
for step in range(14):
    audio = torch.randn(6, 1 if step == 8 else 5, 4)
    loss = F.cross_entropy(model(audio), torch.arange(6) % 3)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
