import torch

tensors = [torch.ones(6, 32, dtype=torch.float16, device="cuda") for _ in range(200)]
tensors[170][3, 9] = 40000
tensors[20][:, :8] = 50000  # Outside the views.
views = [tensor[:, 8:24] for tensor in tensors]
torch._foreach_mul_(views, 2)  # finding: error overflow dtype=float16
print(views[170].sum().item())
