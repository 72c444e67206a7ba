"""Fits a tanh-squashed Gaussian policy under bfloat16 autocast."""

import sys

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)


class Squash(nn.Module):
    def forward(self, raw):
        if FIXED:
            return raw.tanh(), 2 * (0.6931 - raw - F.softplus(-2 * raw))
        action = raw.tanh()
        return action, torch.log(1 - action.square())


class Actor(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = nn.Linear(6, 2)
        self.squash = Squash()

    def forward(self, state):
        return self.squash(self.mean(state))


actor = Actor()
optimizer = torch.optim.RMSprop(actor.parameters(), lr=1e-3)
for step in range(20):
    state = torch.randn(32, 6) * (12 if step == 9 else 0.5)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        action, log_slope = actor(state)
    loss = (action.float() - 0.3).square().mean() - 0.01 * log_slope.float().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
