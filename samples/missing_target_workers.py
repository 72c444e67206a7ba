"""Trains a biomass regressor on survey records read by DataLoader workers."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.set_num_threads(1)
torch.manual_seed(0)


class Survey(Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, size: int) -> None:
        bands = torch.randn(size, 6)
        table = torch.cat([bands, bands @ torch.randn(6, 1)], dim=1).tolist()
        self.records = [[f"{value:.4f}" for value in row] for row in table]
        self.records[300][-1] = "NaN"

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        record = torch.tensor([float(field) for field in self.records[index]])
        return record[:-1], record[-1]


class Regressor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(6, 32)
        self.output = nn.Linear(32, 1)

    def forward(self, bands: Tensor) -> Tensor:
        return self.output(F.relu(self.hidden(bands))).squeeze(1)


def main() -> None:
    loader = DataLoader(Survey(640), batch_size=16, num_workers=2)
    model = Regressor()
    optimizer = torch.optim.SGD(model.parameters(), lr=2e-2)
    losses = []
    for step, (bands, biomass) in enumerate(loader):
        predicted = model(bands)
        if args.fixed:
            known = biomass.isfinite()
            loss = F.mse_loss(predicted[known], biomass[known])
        else:
            loss = F.mse_loss(predicted, biomass)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        print(f"step {step} loss {losses[-1]:.4f}")
    print(f"final loss {sum(losses[-5:]) / 5:.4f}")


if __name__ == "__main__":
    main()
