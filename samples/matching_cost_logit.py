"""Trains a dense detection head that assigns each object to its cheapest anchor."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.set_num_threads(1)
torch.manual_seed(0)


class Assigner(nn.Module):
    @torch.no_grad()
    def forward(
        self, class_logits: Tensor, object_logits: Tensor, labels: Tensor, distance: Tensor
    ) -> Tensor:
        wanted = F.one_hot(labels, 4).float()[:, None].expand_as(class_logits)
        if args.fixed:
            joint = class_logits.float().sigmoid() * object_logits.float().sigmoid()
            with torch.autocast("cpu", enabled=False):
                cost = F.binary_cross_entropy(joint.sqrt(), wanted, reduction="none")
        else:
            score = (class_logits.sigmoid() * object_logits.sigmoid()).sqrt()
            logits = torch.logit(score)
            cost = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        return (cost.sum(dim=2) + 3 * distance).argmin(dim=1)


class DenseHead(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.classes = nn.Linear(8, 4)
        self.objectness = nn.Linear(8, 1)
        self.assigner = Assigner()

    def forward(self, features: Tensor, labels: Tensor, distance: Tensor) -> Tensor:
        class_logits, object_logits = self.classes(features), self.objectness(features)
        anchor = self.assigner(class_logits, object_logits, labels, distance)
        class_loss = F.cross_entropy(class_logits[torch.arange(len(anchor)), anchor], labels)
        return class_loss + F.cross_entropy(object_logits.squeeze(2), anchor)


def images(letterboxed: bool) -> tuple[Tensor, Tensor, Tensor]:
    labels, position = torch.randint(4, (16,)), torch.randint(10, (16,))
    features = 0.3 * torch.randn(16, 12, 8)
    features[torch.arange(16), position, 0] += 1.5
    features[torch.arange(16), position, 1 + labels] += 1.5
    if letterboxed:
        features[:, -1, 0] = -114.0
    return features, labels, (torch.arange(12) - position[:, None]).abs()


model = DenseHead()
optimizer = torch.optim.Adam(model.parameters(), lr=3e-2)
scaler = torch.amp.GradScaler("cpu", init_scale=256.0)
losses = []
for step in range(50):
    with torch.autocast("cpu", dtype=torch.float16):
        loss = model(*images(letterboxed=step >= 24))
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    losses.append(loss.item())
    print(f"step {step} loss {losses[-1]:.4f}")
print(f"final loss {sum(losses[-5:]) / 5:.4f}")
