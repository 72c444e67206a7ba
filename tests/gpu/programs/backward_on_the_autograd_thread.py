import torch

weight = torch.zeros(8, device="cuda", requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
weight.sqrt().sum().backward()  # finding: error invalid-operation phase=backward step=0
optimizer.step()
