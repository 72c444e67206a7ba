import torch

model = torch.nn.Linear(8, 8).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for _ in range(4):
    model(torch.randn(8, 8, device="cuda")).square().mean().backward()
    optimizer.step()  # finding: warning stale-gradients step=1
