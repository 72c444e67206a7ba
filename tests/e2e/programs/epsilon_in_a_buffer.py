import torch


class Norm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("eps", torch.tensor(1e-8))

    def forward(self, x):
        power = x.square().mean() + self.eps  # finding: error vanishing-constant step=2
        return x * power.rsqrt()


norm = Norm().half()
for size in (1, 2, 0):
    print(norm(torch.full((4,), size, dtype=torch.float16)).sum().item())
