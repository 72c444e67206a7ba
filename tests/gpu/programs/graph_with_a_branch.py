import torch
from capturing import capture


def branches():
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        left = x * x  # finding: error overflow
    right = x + x
    torch.cuda.current_stream().wait_stream(side)
    return left + right


side = torch.cuda.Stream()
x = torch.ones(1 << 16, dtype=torch.float16, device="cuda")
graph, result = capture(branches)
for value in (2, 3, 300):
    x.fill_(value)
    graph.replay()
    print(result.float().mean().item())
