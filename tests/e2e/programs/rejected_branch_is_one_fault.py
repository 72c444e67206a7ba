import torch

weight = torch.nn.Parameter(torch.tensor([1.0, -1.0]))
optimizer = torch.optim.SGD([weight], lr=0.1)
for _ in range(3):
    root = weight.sqrt()  # finding: error invalid-operation step=0 phase=backward
    optimizer.zero_grad()
    torch.where(weight > 0, root, weight).sum().backward()
    optimizer.step()
