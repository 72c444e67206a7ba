"""Trains with one of three frameworks: 5 updates of 3 micro-batches each.

`trainers.py FRAMEWORK BAD_CALL` overflows in that call of the model, counted from 0.
"""

import sys

import torch
from torch import nn

UPDATES, ACCUMULATION, BATCH = 5, 3, 2


class Gate(nn.Module):
    calls = 0

    def forward(self, x):
        gain = 1e4 if self.calls == int(sys.argv[2]) else 1.0
        self.calls += 1
        x = (x * gain).half()
        return (x * x).float()  # The fault.


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(4, 8), Gate())
        self.head = nn.Linear(8, 1)

    def forward(self, x, labels):
        return {"loss": nn.functional.mse_loss(self.head(self.encoder(x)), labels)}


torch.manual_seed(0)
DATA = [
    {"x": torch.randn(4), "labels": torch.randn(1)} for _ in range(UPDATES * ACCUMULATION * BATCH)
]
LOADER = torch.utils.data.DataLoader(DATA, BATCH)


def with_trainer():
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(
        "out",
        per_device_train_batch_size=BATCH,
        gradient_accumulation_steps=ACCUMULATION,
        num_train_epochs=1,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
    )
    Trainer(Net(), arguments, train_dataset=DATA).train()


def with_accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=ACCUMULATION)
    model = Net()
    optimizer = torch.optim.AdamW(model.parameters())
    model, optimizer, loader = accelerator.prepare(model, optimizer, LOADER)
    for batch in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()


def with_lightning():
    import lightning

    class Task(Net, lightning.LightningModule):
        def training_step(self, batch, _):
            loss = nn.functional.mse_loss(self.head(self.encoder(batch["x"])), batch["labels"])
            self.log("loss", loss, on_epoch=True)
            return loss

        def validation_step(self, batch, _):
            self.log("sum", self.head(self.encoder[0](batch["x"])).sum())

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    lightning.Trainer(
        accelerator="cpu",
        max_epochs=1,
        accumulate_grad_batches=ACCUMULATION,
        gradient_clip_val=1.0,
        logger=False,
        enable_checkpointing=False,
    ).fit(Task(), LOADER, LOADER)


globals()["with_" + sys.argv[1]]()
