"""The model runs in a new interpreter."""

import torch


def work(_rank):
    x = torch.full((4,), 300.0).half()
    print((x * x).sum().item())  # finding: error overflow op=aten::mul


if __name__ == "__main__":
    torch.multiprocessing.spawn(work)
