import torch

model = torch.nn.Linear(32, 32).cuda().bfloat16()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)
for _ in range(4):
    optimizer.zero_grad()
    model(torch.randn(8, 32, device="cuda").bfloat16()).float().square().mean().backward()
    optimizer.step()  # finding: warning lost-update step=0 phase=optimizer
