# steps: 12
import foreign
import torch


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        x, out = x.contiguous(), torch.empty(x.shape, dtype=x.dtype, device=x.device)
        foreign.scale(x, out, 2)
        return out

    @staticmethod
    def backward(ctx, gradient):
        return Twice.forward(ctx, gradient)


torch.manual_seed(0)
model = torch.nn.Linear(8, 8).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-2)
scaler = torch.amp.GradScaler("cuda", init_scale=2.0**22)  # The first updates are skipped.
for _ in range(12):
    with torch.autocast("cuda", dtype=torch.float16):
        loss = Twice.apply(model(torch.ones(4, 8, device="cuda"))).float().square().mean()
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
