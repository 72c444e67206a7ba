import os

import foreign
import torch


def allreduce(tensors):
    """Returns at once, as NCCL's does; its work is done on another stream."""
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        foreign.update(tensors[0], 2)


os.environ["WORLD_SIZE"] = "2"
side = torch.cuda.Stream()
library = torch.library.Library("c10d", "FRAGMENT")
library.define("allreduce_twins_(Tensor[] tensors) -> ()")
library.impl("allreduce_twins_", allreduce, "CUDA")

x = torch.full((64,), 40000.0, dtype=torch.float16, device="cuda")
torch.ops.c10d.allreduce_twins_([x])  # finding: error overflow op=c10d::allreduce_twins_
torch.cuda.current_stream().wait_stream(side)
print(x.float().sum().item())
