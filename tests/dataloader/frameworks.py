"""Runs on each rank: python -m tests.dataloader.frameworks FRAMEWORK PHOTOS FOLDER. It prints its batches as JSON."""

import json
import os
import sys

import torch
from torch.utils import data
from torchvision.datasets import ImageFolder

from ffcv_pipeline import DataLoader
from tests.dataloader.helpers import AUGMENT

RANKS = int(os.environ.get("WORLD_SIZE", 1))


def describe(batch):
    return [batch[1].tolist(), batch[0].sum((1, 2, 3)).tolist()]


def repeating():
    return data.WeightedRandomSampler([1, 1] + [0] * 22, 12)


def run_lightning(dataset, folder):
    import lightning as L

    class Module(L.LightningModule):
        def __init__(self, make_loader):
            super().__init__()
            self.weight, self.seen, self.make_loader = torch.nn.Parameter(torch.ones(1)), [], make_loader

        def train_dataloader(self):
            return self.make_loader()

        def training_step(self, batch, number):
            self.seen.append(describe(batch))
            self.is_compiled = getattr(self.trainer.train_dataloader, "is_compiled", False)
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    def fit(cls, checkpoint=None, sampler=None, epochs=3):
        L.seed_everything(0, verbose=False)
        order = {"shuffle": True} if sampler is None else {"sampler": sampler}
        module = Module(lambda: cls(dataset, 6 // RANKS, num_workers=1, **order))
        saving = L.pytorch.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=2)
        trainer = L.Trainer(
            accelerator="cpu",
            devices=RANKS,
            max_epochs=epochs,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            enable_checkpointing=cls is DataLoader and not (checkpoint or sampler),
            callbacks=[saving] if cls is DataLoader and not (checkpoint or sampler) else [],
        )
        trainer.fit(module, ckpt_path=checkpoint and f"{folder}/step={checkpoint}.ckpt")
        assert module.is_compiled == (cls is DataLoader)
        return module.seen

    runs = {"ours": fit(DataLoader), "torch": fit(data.DataLoader), "repeats": fit(DataLoader, None, repeating(), 1)}
    return runs | {"resumed": {step: fit(DataLoader, step) for step in (6, 8)}}


def run_fabric(dataset, folder):
    from lightning import Fabric

    fabric = Fabric(accelerator="cpu", devices=RANKS)
    fabric.launch()

    def start(cls, **order):
        torch.manual_seed(0)
        loader = cls(dataset, 6 // RANKS, num_workers=1, **(order or {"shuffle": True}))
        return loader, fabric.setup_dataloaders(loader)

    def run(cls, epochs=3, **order):
        wrapped = start(cls, **order)[1]
        assert getattr(wrapped._dataloader, "is_compiled", False) == (cls is DataLoader)
        return [describe(batch) for _ in range(epochs) for batch in wrapped]

    def sharded():
        return start(DataLoader, sampler=data.DistributedSampler(dataset, RANKS, fabric.global_rank))

    loader, wrapped = sharded()
    next(batches := iter(wrapped))
    fabric.save(f"{folder}/state.ckpt", {"loader": loader})
    resumed, wrapped = sharded()
    fabric.load(f"{folder}/state.ckpt", {"loader": resumed})
    assert list(map(describe, wrapped)) == list(map(describe, batches))
    return {"ours": run(DataLoader), "torch": run(data.DataLoader), "repeats": run(DataLoader, 1, sampler=repeating())}


def run_accelerate(dataset, folder):
    from accelerate import Accelerator, DataLoaderConfiguration

    from ffcv_pipeline.integrations.accelerate import keep_dataloader

    def start(sampler=None, **settings):
        torch.manual_seed(0)
        settings = DataLoaderConfiguration(use_seedable_sampler=True, **settings)
        accelerator = Accelerator(cpu=True, dataloader_config=settings)
        return accelerator, accelerator.prepare(DataLoader(dataset, 6 // RANKS, not sampler, sampler, num_workers=1))

    def epochs(loader, numbers):
        return [describe(batch) for number in numbers for batch in (loader.set_epoch(number) or loader)]

    runs = {"torch": epochs(start()[1], range(3))}
    keep_dataloader()
    accelerator, loader = start()
    assert loader.is_compiled
    assert not hasattr(accelerator.prepare(DataLoader(data.ChainDataset([]))), "is_compiled")
    runs |= {"ours": epochs(loader, range(3)), "repeats": epochs(start(repeating())[1], [0])}

    accelerator, loader = start()
    skipping = accelerator.skip_first_batches(loader, 2)
    assert skipping.is_compiled
    runs["resumed"] = {6: epochs(skipping, [1]) + epochs(loader, [2])}

    accelerator, loader = start(use_stateful_dataloader=True)
    epochs(loader, [0])
    next(iter(loader))
    accelerator.save_state(folder)
    accelerator.wait_for_everyone()
    accelerator, loader = start(use_stateful_dataloader=True)
    accelerator.load_state(folder)
    runs["resumed"][5] = epochs(loader, [1, 2])
    return runs


if __name__ == "__main__":
    framework, photos, folder = sys.argv[1:]
    print(json.dumps(globals()[f"run_{framework}"](ImageFolder(photos, AUGMENT), folder)))
