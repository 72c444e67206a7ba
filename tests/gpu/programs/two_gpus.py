# gpus: 2
import torch

weight = torch.full((8,), 300.0, dtype=torch.float16, device="cuda:0", requires_grad=True)
other = (weight + 1).to("cuda:1")
other = other * other  # finding: error overflow
other.to("cuda:0").float().sum().backward()
