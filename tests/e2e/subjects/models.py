"""`models.py NAME MODE [SCALE]` trains a model in float32, under the CPU's autocast, or cast."""

import sys

import torch
from torch import nn
from torch.nn import functional


class Scores(nn.Module):
    """Attention that scales after the product, with a mask."""

    def __init__(self):
        super().__init__()
        self.query, self.key = nn.Linear(16, 16), nn.Linear(16, 16)

    def forward(self, x):
        scores = self.query(x) @ self.key(x).transpose(1, 2) / 1e5
        hidden = torch.ones(12, 12, dtype=torch.bool).triu(1)
        return scores.masked_fill(hidden, -torch.inf).softmax(-1) @ x / 100


class Rms(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-3)


class Decode(nn.Module):
    def forward(self, x):
        return torch.log1p(torch.exp(x))


class Attention(nn.Module):
    """Its scores would not fit float16. With dropout it has no fused kernel."""

    def forward(self, x):
        return functional.scaled_dot_product_attention(x, x, x, dropout_p=1e-9)


def attention():
    return nn.Sequential(nn.Linear(16, 16), Attention(), nn.Linear(16, 16))


def convolutions():
    first = nn.Conv2d(2, 4, 3)
    return nn.Sequential(first, nn.LeakyReLU(), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3))


def transformer():
    return nn.Sequential(nn.Linear(16, 16), nn.TransformerEncoderLayer(16, 2, 32, dropout=0))


def plain():
    return nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16))


def normalised():
    return nn.Sequential(nn.Linear(16, 16), Rms(), nn.Linear(16, 16))


def deep():
    return nn.Sequential(*(layer for _ in range(5) for layer in (nn.Linear(16, 16), nn.Sigmoid())))


# The model, and the size of its inputs in a step.
MODELS = {
    "plain": (plain, lambda step: 3000),
    "convolutions": (convolutions, lambda step: 100),
    "transformer": (transformer, lambda step: 10),
    "attention": (attention, lambda step: 300),
    "scores": (lambda: nn.Sequential(Scores()), lambda step: 200),
    "squares": (normalised, lambda step: 100 + 10 * step),
    "decode": (lambda: nn.Sequential(nn.Linear(16, 16), Decode()), lambda step: 8),
    "spike": (plain, lambda step: 1e5 if step == 5 else 1),
    "deep": (deep, lambda step: 1),
}

name, mode = sys.argv[1:3]
scale = float(sys.argv[3]) if len(sys.argv) > 3 else 1
make, size = MODELS[name]
torch.manual_seed(0)
model = make().half() if mode == "half" else make()
# No update, so that each mode meets the same weights, whatever has overflowed.
optimizer = torch.optim.SGD(model.parameters(), 0)
for step in range(12):
    shape = (2, 2, 8, 8) if name == "convolutions" else (8, 12, 16)
    # From outside torch, as a loader's batches are.
    x = torch.from_numpy(torch.randn(shape).numpy() * size(step))
    narrow = mode in ("float16", "bfloat16")
    with torch.autocast("cpu", getattr(torch, mode) if narrow else None, enabled=narrow):
        y = model(x.half() if mode == "half" else x)
    loss = functional.smooth_l1_loss(y.float(), torch.zeros(y.shape))
    optimizer.zero_grad()
    (loss * scale).backward()
    for parameter in model.parameters():
        parameter.grad.zero_()
    optimizer.step()
