"""Tensors with no data, or with data that is not what it seems."""

import torch

torch.empty(1000).view(torch.int32).fill_(-1).view(torch.float32)[:0].sum()
torch.zeros(0, 3).exp()
torch.ones(3, device="meta").exp()
torch.ones(1).expand(1000, 1000).sum()
torch.ones([2] * 12).permute(*reversed(range(12))).exp()
torch.ones(3, dtype=torch.complex64).conj().imag.exp()
torch.eye(3).to_sparse().mul(2).to_dense()
torch.eye(3).to_sparse_csr().to_dense()
torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]).mul(2)
torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint8).dequantize()
torch.vmap(torch.func.grad(lambda x: x.sin().sum()))(torch.ones(3, 2))

freed = torch.ones(1000)
freed.untyped_storage().resize_(0)
torch.ones_like(freed)

x = torch.ones(3, requires_grad=True)
(gradient,) = torch.autograd.grad(x.abs().pow(2).sum(), x, create_graph=True)
gradient.norm().backward()
