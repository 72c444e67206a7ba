import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(6, 24), torch.nn.ReLU(), torch.nn.Linear(24, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
for step in range(90):
    x = torch.randn(32, 6)
    loss = torch.nn.functional.mse_loss(model(x), 1.1**step * x[:, :4])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.item())
