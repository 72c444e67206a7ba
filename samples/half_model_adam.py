"""Trains a bag-of-words sentiment model stored in half precision."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn

VOCABULARY = 200


class Sentiment(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 16)
        self.classifier = nn.Linear(16, 2)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.classifier(self.embedding(tokens).mean(dim=1))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)

    model = Sentiment().half()
    if args.fixed:
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01, eps=1e-4)
    else:
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    losses = []
    for _ in range(40):
        labels = torch.randint(2, (16,))
        tokens = 2 * torch.randint(VOCABULARY // 2, (16, 6)) + labels[:, None]
        loss = F.cross_entropy(model(tokens).float(), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"final loss {sum(losses[-10:]) / 10:.4f}")


if __name__ == "__main__":
    main()
