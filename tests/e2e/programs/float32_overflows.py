"""A wide type has a limit too."""

import torch

logits = torch.tensor([1.0, 95.0], requires_grad=True)
weights = logits.exp()  # finding: error overflow dtype=float32 op=aten::exp module=None
(weights / weights.sum()).log().sum().backward()
