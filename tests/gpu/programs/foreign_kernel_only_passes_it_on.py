import foreign
import torch

weight = torch.ones(8, dtype=torch.float16, device="cuda", requires_grad=True)
x = torch.full((8,), 300.0, dtype=torch.float16, device="cuda")
squares, out = x * x, torch.empty_like(x)  # finding: error overflow op=aten::mul
foreign.scale(squares, out, 0.5)
(out * weight).sum().backward()
