import torch

weights = (torch.eye(3) * 1e30).to_sparse()
scaled = weights * 1e10  # finding: error overflow
print(scaled.to_dense().sum().item())
