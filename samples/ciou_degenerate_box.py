"""Trains a box regressor with the complete-IoU loss."""

import argparse
import math

import torch
from torch import Tensor, nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.set_num_threads(1)
torch.manual_seed(0)


class CIoULoss(nn.Module):
    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        (xy, wh), (true_xy, true_wh) = pred.chunk(2, dim=1), target.chunk(2, dim=1)
        if args.fixed:
            true_wh = true_wh.clamp(min=1e-6)
        low, high = xy - wh / 2, xy + wh / 2
        true_low, true_high = true_xy - true_wh / 2, true_xy + true_wh / 2
        overlap = (high.minimum(true_high) - low.maximum(true_low)).clamp(min=0).prod(dim=1)
        iou = overlap / (wh.prod(dim=1) + true_wh.prod(dim=1) - overlap)
        diagonal = (high.maximum(true_high) - low.minimum(true_low)).square().sum(dim=1)
        distance = (xy - true_xy).square().sum(dim=1) / diagonal
        angle = torch.atan(wh[:, 0] / wh[:, 1])
        true_angle = torch.atan(true_wh[:, 0] / true_wh[:, 1])
        aspect = (2 / math.pi * (true_angle - angle)).square()
        alpha = (aspect / (1 - iou + aspect)).detach()
        return (1 - iou + distance + alpha * aspect).mean()


class BoxRegressor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.neck = nn.Sequential(nn.Linear(12, 32), nn.SiLU())
        self.head = nn.Linear(32, 4)
        self.box_loss = CIoULoss()

    def forward(self, features: Tensor, boxes: Tensor) -> Tensor:
        with torch.autocast("cpu", dtype=torch.float16):
            raw = self.head(self.neck(features))
        return self.box_loss(raw.float().sigmoid(), boxes)


def annotations(step: int) -> Tensor:
    corner = torch.rand(32, 2) * 0.5
    corners = torch.stack([corner, corner + 0.2 + 0.3 * torch.rand(32, 2)], dim=1)
    if step % 16 == 13:
        corners[5] += 1.0
    low, high = corners.clamp(0, 1).unbind(dim=1)
    return torch.cat([(low + high) / 2, high - low], dim=1)


mixing = torch.randn(4, 12) * 3
model = BoxRegressor()
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
scaler = torch.amp.GradScaler("cpu")
losses = []
for step in range(56):
    boxes = annotations(step)
    loss = model((boxes - 0.4) @ mixing, boxes)
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    losses.append(loss.item())
    print(f"step {step} loss {losses[-1]:.4f}")
print(f"final loss {sum(losses[-5:]) / 5:.4f}")
