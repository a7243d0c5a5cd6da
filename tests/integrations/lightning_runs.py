"""A Lightning module that writes down the batches that it is given."""

import json
import sys
from functools import partial
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy

from tests.integrations.making import describe, load

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


class Recorder(lightning.LightningModule):
    def __init__(self, make_loader=None, folder=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.make_loader, self.folder, self.seen, self.validated = make_loader, folder, [], []

    def train_dataloader(self):
        return self.make_loader()

    def training_step(self, batch, number):
        is_combined = isinstance(batch, list)
        self.seen.append(list(map(describe, batch)) if is_combined else describe(batch))
        return (self.weight - (batch[0] if is_combined else batch)[0].mean()).square().sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def on_train_end(self):
        if self.folder:
            (self.folder / f"{self.global_rank}.json").write_text(json.dumps(self.seen))


class ValidatingRecorder(Recorder):
    def validation_step(self, batch, number):
        self.validated += batch[1].tolist()


def checkpoints(folder):
    """At every step, at every epoch's end and after every validation."""
    kinds = {
        "step": {"every_n_train_steps": 1},
        "epoch": {"save_on_train_epoch_end": True},
        "validation": {"save_on_train_epoch_end": False},
    }
    return [
        type(name, (ModelCheckpoint,), {})(folder, f"{name}-{{step}}", save_top_k=-1, **when)
        for name, when in kinds.items()
    ]


def batches_before(checkpoint):
    loop = torch.load(checkpoint, weights_only=True)["loops"]["fit_loop"]
    return loop["epoch_loop.batch_progress"]["total"]["processed"]


class Sharded(Recorder):
    def configure_model(self):
        pass


if __name__ == "__main__":  # One of two tensor-parallel processes: FILE FOLDER.
    strategy = ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=2)
    trainer = lightning.Trainer(**QUIET, strategy=strategy, devices=2, max_epochs=2, enable_checkpointing=False)
    trainer.fit(Sharded(partial(load, sys.argv[1], seed=None, distributed="auto"), Path(sys.argv[2])))
