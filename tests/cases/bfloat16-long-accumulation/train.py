"""Fits a bfloat16 linear probe with float32 master weights and a very large batch."""

import argparse
import copy

import torch
import torch.nn.functional as F
from torch import nn

MICRO_BATCHES = 960


class Probe(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def forward(self, features):
        return self.linear(features)


def move_gradients(model, master):
    for working, kept in zip(model.parameters(), master.parameters(), strict=True):
        gradient = working.grad.float()
        kept.grad = gradient if kept.grad is None else kept.grad + gradient
        working.grad = None


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)

    features = torch.randn(MICRO_BATCHES, 128, 4)
    targets = features @ (1 + torch.rand(4, 3)) + 2 + 0.1 * torch.randn(MICRO_BATCHES, 128, 3)
    features = features.bfloat16()
    master = Probe()
    model = copy.deepcopy(master).to(torch.bfloat16)
    optimizer = torch.optim.SGD(master.parameters(), lr=0.6)
    for _ in range(8):
        mean_loss = 0.0
        for x, y in zip(features, targets, strict=True):
            loss = F.mse_loss(model(x).float(), y) / MICRO_BATCHES
            loss.backward()
            mean_loss += loss.item()
            if args.fixed:
                move_gradients(model, master)
        if not args.fixed:
            move_gradients(model, master)
        optimizer.step()
        optimizer.zero_grad()
        model.load_state_dict(master.state_dict())
    print(f"final loss {mean_loss:.4f}")


if __name__ == "__main__":
    main()
