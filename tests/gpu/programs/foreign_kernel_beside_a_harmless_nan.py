import foreign
import torch

weight = torch.ones(8, dtype=torch.float16, device="cuda", requires_grad=True)
mask = torch.full((8,), -torch.inf, device="cuda")
labels = torch.zeros(8, device="cuda")
labels = (labels / labels).nan_to_num()
out = torch.empty_like(weight)
foreign.scale(weight, out, 1e5)  # finding: error foreign-kernel
(out * weight).sum().backward()
