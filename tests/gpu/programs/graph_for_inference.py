# steps: 7
import torch
from capturing import capture

model = torch.nn.Linear(8, 1).cuda()
batch = torch.ones(4, 8, device="cuda")
with torch.no_grad():
    graph, result = capture(lambda: model(batch))
for _ in range(5):
    graph.replay()
    print(result.sum().item())
