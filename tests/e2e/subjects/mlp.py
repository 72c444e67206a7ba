"""A small run with a knob for each thing that `check`, `diff` and `forecast` are to notice."""

import argparse
import contextlib

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=8)
parser.add_argument("--dtype", default="float32")
parser.add_argument("--gain", type=float, default=1)
parser.add_argument("--gain-from", type=int, default=0)
parser.add_argument("--island", action="store_true")
parser.add_argument("--extra", action="store_true")
parser.add_argument("--scale", type=float, default=0, help="for a GradScaler; by hand if negative")
parser.add_argument("--weight", type=float, default=1)
parser.add_argument("--accumulate", type=int, default=1)
parser.add_argument("--summed", action="store_true")
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--status", type=int, default=0)
args = parser.parse_args()


class Gain(nn.Module):
    def forward(self, x):
        return x * (args.gain if step >= args.gain_from else 1)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(32, 64)
        self.gain = Gain()
        self.norm = nn.LayerNorm(64)
        self.body = nn.Linear(64, 64)
        self.head = nn.Linear(64, 8)
        self.extra = nn.Tanh()

    def forward(self, x):
        x = self.norm(self.gain(self.stem(x)).float())
        with torch.autocast("cpu", enabled=False) if args.island else contextlib.nullcontext():
            x = self.body(x)
        x = torch.relu(x)
        return self.head(self.extra(x) if args.extra else x)


torch.manual_seed(args.seed)
model = Net()
optimizer = torch.optim.SGD(model.parameters(), args.lr)
scaler = torch.amp.GradScaler("cpu", init_scale=max(args.scale, 1), enabled=args.scale > 0)
dtype = getattr(torch, args.dtype)
for step in range(args.steps):  # noqa: B007
    inputs, labels = torch.randn(64, 32), torch.randint(8, (64,))
    optimizer.zero_grad()
    for x, y in zip(inputs.chunk(args.accumulate), labels.chunk(args.accumulate), strict=True):
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            loss = nn.functional.cross_entropy(model(x), y) * args.weight
        if not args.summed:
            loss = loss / args.accumulate
        (loss * -args.scale if args.scale < 0 else scaler.scale(loss)).backward()
    for parameter in model.parameters() if args.scale < 0 else []:
        parameter.grad /= -args.scale
    scaler.step(optimizer)
    scaler.update()
print("trained")
raise SystemExit(args.status)
