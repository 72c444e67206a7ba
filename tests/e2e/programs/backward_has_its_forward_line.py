"""The forward pass fits, and the unscaled gradient does not."""

import torch


class Gain(torch.nn.Module):
    def forward(self, x):
        return x * 1000  # finding: error overflow phase=backward module=1 step=2


model = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False), Gain()).half()
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
for step in range(3):
    y = model(torch.full((1, 2), 1e-3).half())
    optimizer.zero_grad()
    y.backward(torch.full_like(y, 100.0 if step == 2 else 1.0))
    optimizer.step()
