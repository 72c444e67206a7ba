import torch

x = torch.zeros(2, requires_grad=True)
(slope,) = torch.autograd.grad(x.square().sum().sqrt(), x)
print(slope.nan_to_num().sum().item())
