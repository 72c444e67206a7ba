import torch

x = torch.full((64,), 300.0, dtype=torch.float16, device="cuda")
parked = (x * x).to("cpu", non_blocking=True)  # finding: error overflow op=aten::mul
torch.cuda.synchronize()
print(parked.float().sum().item())
