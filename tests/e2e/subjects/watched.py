"""`watched.py FAULT [STYLE]` trains 40 steps of 2 micro-batches, and prints each loss and norm."""

import contextlib
import json
import sys
import time

import torch
from torch import nn

fault, style = sys.argv[1], (sys.argv[2:] or ["plain"])[0]


class Square(nn.Module):
    def forward(self, x, size):
        x = (x.tanh() / 100 + size).half()
        return (x * x).float()


class Fails(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda *_: 1 / 0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.square = nn.Linear(4, 4), Square()

    def forward(self, x, size):
        return self.square(self.first(x), size).mean()


def size_at(step):
    if "overflow" in fault and step == 25:
        return 300.0
    if "spike" in fault and step == 10:
        return 10.0
    return 100.0 if "near the limit" in fault else 1.0


def passes():
    total = 0
    for index in range(2):
        loss = model(batch, size_at(step))
        if fault == "last gradient" and step == 39:
            loss = loss + (model.first.bias * 0).sqrt().sum()
        hook.armed = style == "inside-backward" and index == 1
        scaler.scale(loss).backward()
        total += loss.item()
    gradients = torch.cat([weight.grad.flatten() for weight in model.parameters()])
    print(json.dumps([total, gradients.norm().item() / scaler.get_scale()]))


def hook(_):
    if hook.armed:
        optimizer.step()


torch.manual_seed(0)
device = "cuda" if style == "cuda" else "cpu"
model, batch = Net().to(device), torch.randn(8, 4).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
scaler = torch.amp.GradScaler("cpu", init_scale=8, enabled=style == "scaler")
model.first.weight.register_post_accumulate_grad_hook(hook)
for step in range(40):
    optimizer.zero_grad()
    if style == "failing" and step == 1:
        with contextlib.suppress(ZeroDivisionError):
            Fails.apply(model(batch, 1.0)).backward()
    if style == "closure":
        optimizer.step(passes)
    else:
        passes()
    if style not in ("closure", "inside-backward"):
        scaler.step(optimizer)
        scaler.update()
    time.sleep(0.02)  # The recorder's word takes a few milliseconds.
