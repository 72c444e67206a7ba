"""Trains a Wasserstein GAN, whose losses wander round zero."""

import torch
from torch import nn

torch.manual_seed(0)

generator = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 2))
critic = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1))
optimizers = [torch.optim.Adam(net.parameters(), 1e-2, (0.0, 0.9)) for net in (generator, critic)]
for step in range(240):
    real, fake = torch.randn(32, 2) + 8, generator(torch.randn(32, 3))
    if step % 4 == 3:
        optimizer, loss = optimizers[0], -critic(fake).mean()
    else:
        mixed = torch.lerp(real, fake, torch.rand(32, 1)).detach().requires_grad_()
        (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
        penalty = (slope.norm(dim=1) - 1).square().mean()
        optimizer, loss = optimizers[1], critic(fake).mean() - critic(real).mean() + 5 * penalty
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
