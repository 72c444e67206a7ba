# steps: 12
import torch
from capturing import capture
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.head = nn.Linear(8, 8), nn.Linear(8, 1)

    def forward(self, x):
        x = self.first(x)
        return self.head(x * x)  # finding: error overflow step=7 op=aten::mul


def train():
    optimizer.zero_grad()
    model(batch).float().mean().backward()
    optimizer.step()


torch.manual_seed(0)
model = Net().half().cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
batch = torch.ones(4, 8, dtype=torch.float16, device="cuda")
graph, _ = capture(train)
for step in range(2, 12):
    batch.copy_(torch.full((4, 8), 2000.0 if step == 7 else 1.0))
    graph.replay()
