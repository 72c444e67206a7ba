"""Embeds audio clips with a half-precision encoder."""

import sys

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(10, 6, bias=False)

    def forward(self, clips):
        features = self.project(clips)
        return F.normalize(features.float() if FIXED else features, dim=1)


encoder = Encoder().half()
total = 0.0
with torch.no_grad():
    for batch in range(8):
        clips = torch.randn(4, 10, dtype=torch.float16)
        if batch == 5:
            clips[1] = 0
        total += encoder(clips).sum().item()
print(f"final loss {total:.4f}")
