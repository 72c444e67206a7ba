"""The fault comes long after the first steps, and long before the last."""

import torch

model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.LayerNorm(2)).half()
torch.nn.init.constant_(model[0].weight, 2.0)
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
for step in range(3000):  # steps: 3000
    x = torch.full((1, 2), 3e4 if step == 1777 else 1.0).half()
    y = model(x)  # finding: error overflow step=1777 module=0
    optimizer.zero_grad()
    y.float().sum().backward()
    optimizer.step()
