"""One column of a tensor is written, and the whole is read."""

import torch

weight = torch.ones(4, 4, requires_grad=True)
x = (weight * 300).half()
x[:, 1].mul_(300)  # finding: error overflow op=aten::mul_
x.t().float().sum().backward()
