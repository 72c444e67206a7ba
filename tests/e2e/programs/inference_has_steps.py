"""With no optimizer, each call of the outermost module is a step."""

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()).half()
torch.nn.init.constant_(model[0].weight, 1.0)
with torch.inference_mode():
    for step in range(6):  # steps: 6
        x = torch.full((2, 4), 3e4 if step == 4 else 1.0).half()
        print(model(x).tolist())  # finding: error overflow step=4 module=0
