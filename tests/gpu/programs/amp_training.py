# steps: 8
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.head = nn.Linear(64, 64), nn.Linear(64, 1)
        nn.init.constant_(self.wide.weight, 2.0)

    def forward(self, x):
        x = self.wide(x)  # finding: error overflow step=5 module=wide dtype=float16
        return self.head(nn.functional.layer_norm(x, (64,)))


model = Net().cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
scaler = torch.amp.GradScaler("cuda")
for step in range(8):
    with torch.autocast("cuda", dtype=torch.float16):
        loss = model(torch.full((4, 64), 900.0 if step == 5 else 1.0).cuda()).square().mean()
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
