import torch
from torch.func import functional_call, grad, vmap

model = torch.nn.Linear(2, 1, bias=False)


def loss_of(weights, x):
    square = functional_call(model, weights, x).square().sum()
    return square.sqrt()  # finding: error invalid-operation phase=backward


batch = torch.tensor([[1.0, 2.0], [0.0, 0.0]])
weights = {name: weight.detach() for name, weight in model.named_parameters()}
print(vmap(grad(loss_of), in_dims=(None, 0))(weights, batch)["weight"].sum().item())
