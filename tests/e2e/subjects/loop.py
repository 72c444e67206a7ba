"""`loop.py STEPS BAD_STEP [STATEMENT]` overflows in one step, and runs STATEMENT after each."""

import os  # noqa: F401  For the statement.
import sys

import torch

model = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False), torch.nn.Tanh())
torch.nn.init.constant_(model[0].weight, 2.0)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
steps, bad_step = map(int, sys.argv[1:3])
statement = compile(sys.argv[3] if sys.argv[3:] else "", "statement", "exec")
for step in range(steps):
    x = torch.full((1, 2), 3e38 if step == bad_step else 1 + step % 97 / 100)
    loss = model[0](x).sum() + model(x).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    exec(statement)
print("finished", model[0].weight.sum().item())
