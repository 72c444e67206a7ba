"""`model.forward(x)` passes by `__call__` and its hooks."""

import torch


class Inner(torch.nn.Module):
    def forward(self, x):
        return self.square(x)

    def square(self, x):
        return x * x  # finding: error overflow module=blocks.1 root=Outer


class Outer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = torch.nn.ModuleList([Inner(), Inner(), Inner()])

    def forward(self, x):
        for block in self.blocks:
            x = block.forward(x)
        return x


print(Outer().forward(torch.full((3,), 20.0).half()).sum().item())
