import torch

model = torch.nn.Linear(6, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for step in range(30):
    for _ in range(3):
        (model(torch.randn(8, 6)).square().mean() / 3).backward()
    optimizer.step()  # finding: warning stale-gradients step=17
    if step < 16:
        optimizer.zero_grad()
