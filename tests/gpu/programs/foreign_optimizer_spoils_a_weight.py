import foreign
import torch


class Fused(torch.optim.SGD):
    def step(self, factor):
        weight = self.param_groups[0]["params"][0]
        weight.grad.mul_(1)
        foreign.update(weight, factor)  # finding: error foreign-kernel phase=optimizer step=3


model = torch.nn.Linear(8, 1).cuda()
optimizer = Fused(model.parameters(), lr=1)
for step in range(6):
    x = torch.ones(4, 8, device="cuda")
    foreign.scale(x, x, 2)
    optimizer.zero_grad()
    model(x).mean().backward()
    optimizer.step(torch.nan if step == 2 else 1)
