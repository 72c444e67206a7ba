"""Recomputation neither starts a step nor makes a second finding."""

import torch
from torch.utils.checkpoint import checkpoint


class Block(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x.exp())  # finding: error overflow step=3 phase=forward module=b


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = torch.nn.Linear(4, 4), Block(4, 4)

    def forward(self, x):
        return checkpoint(self.b, x + self.a(x * 0), use_reentrant=False)


model = Model().half()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for step in range(5):  # steps: 5
    optimizer.zero_grad()
    model(torch.full((2, 4), 14.0 if step == 3 else 0.0).half()).float().mean().backward()
    optimizer.step()
