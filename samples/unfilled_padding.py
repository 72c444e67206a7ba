"""Trains on ragged rows that are packed into one buffer."""

import sys

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)

torch.use_deterministic_algorithms(True)  # New memory is NaN, as it can be by chance.


def pack(rows: list[Tensor]) -> Tensor:
    batch = torch.zeros(len(rows), 6) if FIXED else torch.empty(len(rows), 6)
    for index, row in enumerate(rows):
        batch[index, : len(row)] = row
    return batch


model = nn.Sequential(nn.Linear(6, 12), nn.GELU(), nn.Linear(12, 1))
optimizer = torch.optim.Adagrad(model.parameters(), lr=0.05)
for step in range(15):
    batch = pack([torch.randn(4 if (step, row) == (7, 2) else 6) for row in range(5)])
    loss = F.l1_loss(model(batch), batch[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
