"""Operators are seen on every thread, each with its own stack."""

from concurrent.futures import ThreadPoolExecutor

import torch


class Scale(torch.nn.Module):
    def forward(self, x):
        return x * 100  # finding: error overflow module=b


def work(name, size):
    return [models[name](torch.full((64,), size).half()).max().item() for _ in range(200)]


models = torch.nn.ModuleDict({name: Scale() for name in "abc"})
with ThreadPoolExecutor(3) as pool:
    list(pool.map(work, "abc", [1.0, 1000.0, 2.0]))
