"""Buffers start at inf or NaN to mean "no value yet", and are saved, loaded and cast."""

import torch

model = torch.nn.Linear(2, 2)
model.register_buffer("best", torch.tensor(torch.inf))
model.register_buffer("lowest", torch.full((2,), torch.inf))
model.register_buffer("unset", torch.full((2,), torch.nan))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    y = model(torch.ones(2))
    optimizer.zero_grad()
    y.sum().backward()
    optimizer.step()
    model.load_state_dict({name: value.clone() for name, value in model.state_dict().items()})
    model.best.copy_(torch.minimum(model.best, y.detach().sum()))
    model.lowest = torch.minimum(model.lowest, y.detach())
model.half()
