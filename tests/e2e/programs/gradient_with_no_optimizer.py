import torch

model = torch.nn.Linear(2, 1, bias=False)
square = model(torch.zeros(2)).square().sum()
square.sqrt().backward()  # finding: error invalid-operation phase=backward
