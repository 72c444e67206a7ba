"""Trains a critic whose target network follows it slowly."""

import sys

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)

critic = nn.Sequential(nn.Linear(5, 24), nn.Tanh(), nn.Linear(24, 1))
stored = torch.float32 if FIXED else torch.bfloat16
target = [weight.detach().to(stored, copy=True) for weight in critic.parameters()]
optimizer = torch.optim.Adam(critic.parameters(), lr=3e-3)
for step in range(200):
    state = torch.randn(32, 5)
    loss = F.huber_loss(critic(state), state[:, :1].sin())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 4 == 3:
        for slow, fast in zip(target, critic.parameters(), strict=True):
            slow.copy_(0.998 * slow.float() + 0.002 * fast.detach())
print(f"final loss {loss.item():.4f}")
