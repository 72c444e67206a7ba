import torch

torch.manual_seed(0)
model = torch.nn.Linear(6, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
for _ in range(5):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        p = model(20 * torch.randn(32, 6)).sigmoid()
    loss = -torch.log(1 - p + 1e-7).mean()  # finding: warning saturation step=0 phase=forward
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
