import foreign
import torch


def gain(x):
    out = torch.empty_like(x)
    foreign.scale(x, out, 1000)
    return out


library = torch.library.Library("demo", "DEF")
library.define("gain(Tensor x) -> Tensor")
library.impl("gain", gain, "CUDA")

x = torch.full((64,), 300.0, dtype=torch.float16, device="cuda")
print(torch.ops.demo.gain(x).sum().item())  # finding: error overflow op=demo::gain
