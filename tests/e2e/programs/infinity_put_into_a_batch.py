import torch

model = torch.nn.Sequential(torch.nn.Linear(6, 6), torch.nn.Linear(6, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(6):
    x = torch.randn(8, 6)
    x[3, 2] = float("inf") if step == 4 else 0
    optimizer.zero_grad()
    model(x).mean().backward()  # finding: error bad-input step=4 module=0
    optimizer.step()
