import foreign
import torch
from capturing import capture


def work():
    y = x + 1
    foreign.scale(y, y, 100)  # finding: error foreign-kernel
    return y.float().sum()


x = torch.ones(8, dtype=torch.float16, device="cuda")
graph, total = capture(work)
for value in (1, 2, 1000):
    x.fill_(value)
    graph.replay()
    print(total.item())
