"""Fine-tunes a pretrained network on a slightly shifted task in bfloat16."""

import argparse
import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(8, 16)
        self.norm = nn.LayerNorm(16)
        self.down = nn.Linear(16, 4)
        nn.init.normal_(self.down.weight, std=0.5)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.gelu(self.norm(self.up(x))))


def shifted_task(pretrained: nn.Module) -> nn.Module:
    task = copy.deepcopy(pretrained).requires_grad_(False)
    for parameter in task.parameters():
        parameter.add_(torch.randn_like(parameter), alpha=0.015)
    return task


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)

    model = Network()
    task = shifted_task(model)
    if not args.fixed:
        model = model.to(torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, weight_decay=0.0)
    losses = []
    for _ in range(600):
        x = torch.randn(32, 8)
        target = task(x)
        with torch.autocast("cpu", dtype=torch.bfloat16):
            loss = F.mse_loss(model(x), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"final loss {sum(losses[-20:]) / 20:.6f}")


if __name__ == "__main__":
    main()
