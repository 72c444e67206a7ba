# steps: 8
import torch
from capturing import capture


def passes():
    optimizer.zero_grad()
    model(batch).float().mean().backward()


torch.manual_seed(0)
model = torch.nn.Linear(8, 1).half().cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
batch = torch.ones(4, 8, dtype=torch.float16, device="cuda")
graph, _ = capture(passes)
for step in range(8):
    raw = torch.full((4, 8), 300.0 if step == 5 else 1.0, dtype=torch.float16, device="cuda")
    batch.copy_(raw * raw)  # finding: error overflow step=5 op=aten::mul
    graph.replay()
    optimizer.step()
