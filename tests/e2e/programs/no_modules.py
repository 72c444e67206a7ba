"""A loop over bare tensors has steps too."""

import torch

weight = torch.ones(4, dtype=torch.float16, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.0)
for step in range(6):  # steps: 6
    y = weight * (300 if step == 4 else 1)
    loss = (y * y).float().sum()  # finding: error overflow step=4 module=None
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
