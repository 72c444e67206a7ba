# steps: 3
import torch

critic = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(critic.parameters(), lr=0.01)
for step in range(3):
    x = torch.ones(3, 2, requires_grad=True)
    score = critic(x).sum() * (step != 2)
    (slope,) = torch.autograd.grad(score, x, create_graph=True)
    norm = slope.square().sum(1).sqrt()  # finding: error invalid-operation step=2 phase=backward
    optimizer.zero_grad()
    (score + (norm - 1).square().mean()).backward()
    optimizer.step()
