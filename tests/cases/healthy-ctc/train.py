"""Trains a recogniser with CTC, some of whose transcripts cannot fit."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Recogniser(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(5, 12)
        self.head = nn.Linear(12, 6)

    def forward(self, frames):
        return self.head(self.rnn(frames)[0]).log_softmax(2)


model = Recogniser()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(12):
    labels = torch.randint(1, 6, (4, 5))
    loss = F.ctc_loss(
        model(torch.randn(9, 4, 5)), labels, [9, 9, 7, 3], [3, 4, 2, 5], zero_infinity=True
    )
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
