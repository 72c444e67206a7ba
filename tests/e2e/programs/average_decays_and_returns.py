import torch

torch.manual_seed(0)
model = torch.nn.Linear(16, 16)
mean = [weight.detach().bfloat16() for weight in model.parameters()]
for _ in range(20):
    model(torch.ones(16))
    live = [(1.1 * weight.detach()).bfloat16() for weight in model.parameters()]
    torch._foreach_mul_(mean, 0.996)
    torch._foreach_add_(mean, live, alpha=0.004)  # finding: warning lost-update
