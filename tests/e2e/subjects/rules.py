"""Traces one module for each operator in float32, then prints which of them torch's own autocast
makes narrow: on the CPU, and on fake CUDA tensors."""

import contextlib
import json
import sys

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional as f

# `n` comes out of a lowered operator, and `w` is float32.
CALLS = """
n.acos(); n.asin(); n.cosh(); n.erfinv(); n.exp(); n.expm1(); n.log(); n.log10(); n.log2()
n.log1p(); n.reciprocal(); n.rsqrt(); n.sinh(); n.tan(); n ** 2; 2 ** n; n.sqrt(); n.square()
n.sin(); n.tanh(); n.sigmoid(); n.relu(); f.gelu(n); f.silu(n); f.softplus(n); n.abs(); n.exp_()
n.sum(); n.sum(1); n.mean(); n.prod(); n.cumsum(0); n.cumprod(0); n.logsumexp(0); n.norm(); n.var()
n.softmax(0); n.log_softmax(0); f.layer_norm(n, [4]); f.group_norm(n, 2); f.normalize(n); n.amax()
f.batch_norm(n, None, None, row(w), row(w), True); f.cosine_similarity(n, n); f.mse_loss(n, n)
f.l1_loss(n, n); f.smooth_l1_loss(n, n); f.huber_loss(n, n); f.kl_div(n, n, reduction="sum")
f.binary_cross_entropy_with_logits(n, n); f.poisson_nll_loss(n, n); torch.cdist(n, n); n.dist(n)
f.linear(w, w); w @ w; w.mv(row(w)); up(w).bmm(up(w)); torch.addmm(w, w, w); f.prelu(w, row(w))
torch.baddbmm(up(w), up(w), up(w)); torch.einsum("ij,jk", w, w); torch.linalg.vecdot(w, w)
f.conv1d(up(w), w.unsqueeze(2)); f.conv_transpose1d(up(w), w.unsqueeze(2))
torch.addr(w, row(w), row(w)); n + w; n * n; n * w.mean(); n.add_(w); w.clone().mul_(n)
torch.where(n > 0, n, w); n.clamp(max=1); torch.cat([n, w]); torch.stack([n, n]); n.addcmul(n, w)
n.addcmul(n, n); n.atan2(n); row(n).dot(row(n)); f.max_pool2d(up(n), 2); f.avg_pool2d(up(n), 2)
f.pad(up(n), (1, 1), "reflect"); n.trace(); f.interpolate(up(up(n)), scale_factor=2.0); n.flip(0)
n.double(); n + n.new_ones(4)
"""
# Indexing would ask for the device.
NAMES = {"torch": torch, "f": f, "row": lambda x: x.select(0, 0), "up": lambda x: x.unsqueeze(0)}


class Call(nn.Module):
    def __init__(self, text):
        super().__init__()
        self.text = text

    def forward(self, n, w):
        return eval(self.text, NAMES | {"n": n, "w": w})


class Calls(nn.ModuleList):
    def forward(self, w):
        return [call(f.linear(w, w), w).dtype for call in self]


model = Calls(Call(text.strip()) for text in CALLS.strip().replace("\n", ";").split(";"))
if sys.argv[1] == "float32":
    model(torch.rand(4, 4) / 4)
    sys.exit()
with FakeTensorMode() if sys.argv[1] == "cuda" else contextlib.nullcontext():
    # torch.autocast would turn itself off, for want of a GPU.
    torch.set_autocast_enabled(sys.argv[1], True)
    torch.set_autocast_dtype(sys.argv[1], torch.float16)
    dtypes = model(torch.empty(4, 4, device=sys.argv[1]).fill_(0.1))
print(json.dumps([[call.text, d == torch.float16] for call, d in zip(model, dtypes, strict=True)]))
