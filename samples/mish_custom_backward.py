"""Trains a classifier whose Mish activation has a hand-written backward pass."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction, FunctionCtx

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.set_num_threads(1)
torch.manual_seed(0)


class MishFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x * F.softplus(x).tanh()

    @staticmethod
    def backward(ctx: BackwardCFunction, grad: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        if args.fixed:
            gate = F.softplus(x).tanh()
            return grad * (gate + x * x.sigmoid() * (1 - gate * gate))
        e = torch.exp(x)
        top = e * (4 * (x + 1) + e * (4 * x + 6 + e * (4 + e)))
        bottom = (2 + e * (2 + e)).square()
        return grad * top / bottom


class Mish(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return MishFunction.apply(x)


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Linear(12, 32), Mish(), nn.LayerNorm(32))
        self.body = nn.Sequential(nn.Linear(32, 32), Mish())
        self.head = nn.Linear(32, 4)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.body(self.stem(pixels)))


templates = torch.rand(4, 12)
model = Classifier()
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
losses = []
for step in range(40):
    labels = torch.randint(4, (32,))
    pixels = templates[labels] + 0.2 * torch.randn(32, 12)
    if step == 13:
        pixels[:4] *= 1023
    loss = F.cross_entropy(model(pixels), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
    print(f"step {step} loss {losses[-1]:.4f}")
print(f"final loss {sum(losses[-5:]) / 5:.4f}")
