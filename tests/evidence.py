"""Programs whose evidence is known exactly. Each takes its device as an argument."""

import json

import pytest

# A transposed numerator, over a strided denominator that is broadcast.
OPERANDS = """
import sys, torch
top = torch.arange(6.0, device=sys.argv[1]).view(2, 3).T
bottom = torch.tensor([[1.0, 9], [1, 9], [0, 9]], device=sys.argv[1])[:, :1]
(top / bottom).requires_grad_().sum().backward()
"""

GROWTH = """
import json, sys, torch
torch.manual_seed(0)
model = torch.nn.Linear(300, 40).to(sys.argv[1])
optimizer = torch.optim.SGD(model.parameters(), lr=300)
for step in range(8):
    loss = model(torch.randn(16, 300).to(sys.argv[1])).square().mean()
    optimizer.zero_grad()
    loss.backward()
    norm = torch.cat([p.grad.flatten() for p in model.parameters()]).double().norm()
    largest = max(p.abs().max().item() for p in model.parameters())
    print(json.dumps([loss.item(), norm.item(), largest]))
    optimizer.step()
"""


def assert_growth_is_exact(traced):
    truth = [json.loads(line) for line in traced.stdout.splitlines()]
    finding = traced.only_alarm()
    assert finding["kind"] == "divergence"
    assert len(finding["growth"]) > 3
    for point in finding["growth"]:
        found = [point["loss"], point["gradient_norm"], point["largest_weight"]]
        assert found == pytest.approx(truth[point["step"]], rel=1e-6)
        assert point["rate"] == 300
