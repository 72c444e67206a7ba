"""A foreach optimizer returns nothing, and writes its arguments."""

import torch

model = torch.nn.Linear(2, 2).half()
optimizer = torch.optim.SGD(model.parameters(), lr=100.0, foreach=True)
for step in range(4):
    optimizer.zero_grad()
    model(torch.full((1, 2), 2000.0 if step == 2 else 1e-3).half()).float().sum().backward()
    optimizer.step()  # finding: error overflow phase=optimizer step=2
