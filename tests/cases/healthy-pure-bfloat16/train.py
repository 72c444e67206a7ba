"""Trains a bfloat16 residual network, with a warm-up and a decay to zero."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 16)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 16), nn.GELU()) for _ in range(4)
        )
        self.head = nn.Linear(16, 5)

    def forward(self, tokens):
        hidden = self.embed(tokens)
        for block in self.blocks:
            hidden = hidden + 1e-3 * block(hidden)
        return self.head(hidden)


model = Stack().bfloat16()
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=80)
for _ in range(80):
    tokens = torch.randint(50, (64,))
    loss = F.cross_entropy(model(tokens).float(), tokens % 5, label_smoothing=0.1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
