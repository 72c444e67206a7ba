"""Trains a denoiser and evaluates the moving average of its weights."""

import argparse
import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

DECAY = 0.999


class Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Linear(8, 32)
        self.decode = nn.Linear(32, 8)

    def forward(self, x: Tensor) -> Tensor:
        return self.decode(torch.tanh(self.encode(x)))


@torch.no_grad()
def update_average(average: nn.Module, model: nn.Module) -> None:
    for shadow, live in zip(average.parameters(), model.parameters(), strict=True):
        shadow.lerp_(live.to(shadow.dtype), 1 - DECAY)


def make_batch(basis: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    clean = torch.randn(rows, 2) @ basis
    return clean + 0.1 * torch.randn(rows, 8), clean


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)

    basis = torch.randn(2, 8) / 2
    model = Denoiser()
    average = copy.deepcopy(model).requires_grad_(False)
    if not args.fixed:
        average = average.to(torch.bfloat16)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2000):
        noisy, clean = make_batch(basis, 16)
        loss = F.mse_loss(model(noisy), clean)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        update_average(average, model)

    noisy, clean = make_batch(basis, 256)
    print(f"training loss {loss.item():.4f}")
    print(f"final loss {F.mse_loss(average.float()(noisy), clean).item():.4f}")


if __name__ == "__main__":
    main()
