"""Samples tokens from a half-precision model as its temperature falls."""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.logits = nn.Linear(8, 20)

    def forward(self, state, temperature):
        logits = self.logits(state)
        return (logits.float() if FIXED else logits) / temperature


head = Head().half()
with torch.no_grad():
    for step in range(8):
        logits = head(torch.randn(2, 8, dtype=torch.float16), 1 if step < 6 else 1e-6)
        token = torch.distributions.Categorical(logits=logits).sample()
print(f"final loss {token.sum().item()}")
