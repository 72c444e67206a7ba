"""A buffer that accumulates a bad batch is harmed, though nothing reads it again."""

import torch


class Tally(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("sums", torch.zeros(2))

    def forward(self, x):
        self.sums.scatter_add_(0, torch.tensor([0, 1]), x)  # finding: error bad-input step=1


tally = Tally()
for value in (1.0, torch.nan):
    tally(torch.tensor([1.0, value]))
