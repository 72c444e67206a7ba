# steps: 40
import torch
from capturing import capture


def train():
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()


model = torch.nn.Linear(8, 1).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-2)
batch = torch.ones(4, 8, device="cuda")
graph, _ = capture(train)
for _ in range(38):
    graph.replay()
