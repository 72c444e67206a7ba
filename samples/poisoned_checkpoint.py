"""Scores images with a saved network."""

import io
import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)


def build() -> nn.Module:
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 1, 3))


saved = build().state_dict()
saved["1.running_var"] = torch.tensor([1.0, 0.8, 1.0 if FIXED else float("nan"), 1.1])
file = io.BytesIO()
torch.save(saved, file)
file.seek(0)

model = build().eval()
model.load_state_dict(torch.load(file, weights_only=True))
with torch.inference_mode():
    scores = [model(torch.rand(2, 1, 8, 8)).mean().item() for _ in range(5)]
print(f"final loss {sum(scores):.4f}")
