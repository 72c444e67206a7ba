import torch

x = torch.full((64,), 300.0, dtype=torch.float16, device="cuda")
side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    for _ in range(20):
        x.clone()  # Freed at once, on its own stream.
    y = x * x  # finding: error overflow
torch.cuda.current_stream().wait_stream(side)
print((y - y).sum().item())
