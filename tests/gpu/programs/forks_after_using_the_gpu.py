import os
import sys

import torch

x = torch.ones(8, device="cuda") * 2
if (child := os.fork()) == 0:
    torch.ones(8).exp()
    sys.exit(0)
assert os.waitpid(child, 0)[1] == 0
for batch in torch.utils.data.DataLoader(torch.ones(4, 8), num_workers=1):
    x = x + batch.cuda()
