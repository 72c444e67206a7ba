import foreign
import torch
from torch import nn


class Gain(nn.Module):
    def forward(self, x, factor):
        x, out = x + 1, torch.empty_like(x)
        foreign.scale(x, out, factor)  # finding: error foreign-kernel step=2 module=gain
        return out


model = nn.ModuleDict({"gain": Gain(), "head": nn.Linear(8, 1)}).half().cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for step in range(4):
    x = torch.ones(4, 8, dtype=torch.float16, device="cuda")
    optimizer.zero_grad()
    model["head"](model["gain"](x, 1e5 if step == 2 else 1)).float().mean().backward()
    optimizer.step()
