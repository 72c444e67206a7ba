"""Decodes box sizes in place, in half precision."""

import sys

import torch
from torch import Tensor, nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)


class Decoder(nn.Module):
    def forward(self, raw: Tensor) -> Tensor:
        boxes = raw.float() if FIXED else raw.clone()
        boxes[:, 2:].exp_()
        return boxes


model = nn.Sequential(nn.Linear(6, 4), Decoder()).half()
with torch.no_grad():
    for frame in range(6):
        features = torch.randn(8, 6, dtype=torch.float16) * (14 if frame == 4 else 1)
        print(model(features)[:, 2:].max().item())
