import torch

x = torch.full((4,), 300.0, dtype=torch.float16)
with torch.profiler.profile(record_shapes=True, with_stack=True) as profile:
    y = x * x  # finding: error overflow op=aten::mul
print(y.sum().item())
names = [event.name for event in profile.events() if event.name.startswith("aten::")]
assert names == ["aten::mul"], names
