import os

import torch

# Until the copy has been done, the host's memory holds anything at all.
weight = torch.ones(1 << 12, device="cuda", requires_grad=True)
parked = torch.full((1 << 12,), torch.nan)
if "PRETEND_CUDA" not in os.environ:
    parked = parked.pin_memory()
parked.copy_(weight.detach() * 2, non_blocking=True)
(weight * parked.to("cuda", non_blocking=True)).sum().backward()
torch.cuda.synchronize()
print(parked.sum().item())
