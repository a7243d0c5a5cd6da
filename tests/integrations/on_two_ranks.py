"""One of two processes under Accelerate: python -m tests.integrations.on_two_ranks FILE FOLDER"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from accelerate import Accelerator

from ffcv_pipeline.errors import ConfigError
from ffcv_pipeline.integrations.accelerate import prepare
from ffcv_pipeline.traversal_order import TraversalOrder
from tests.integrations.making import bare_loop, describe, load, load_buckets


class Strided(TraversalOrder):
    def __init__(self, loader):
        super().__init__(loader)
        self.share = self.indices[loader.rank :: loader.world_size] if self.distributed else self.indices

    def sample_order(self, epoch):
        return self.share


def check_loaders_made_before_the_group(path, early, early_own, early_plain):
    rank = torch.distributed.get_rank()
    assert (early.rank, early.world_size, early.distributed, len(early)) == (rank, 2, True, 3)
    assert bare_loop(early) == bare_loop(load(path, batch_size=2, seed=0, rank=rank, world_size=2))[1:]
    assert [labels for labels, _ in bare_loop(early_own)] == [[4 + rank, 6 + rank], [8 + rank, 10 + rank]]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for quiet in (False, True, "auto"):
            bare_loop(load(path, distributed=quiet))
        assert not caught
        bare_loop(early_plain, 2)
        bare_loop(load(path), 2)
    with pytest.raises(ConfigError, match="one of 2 ranks"):
        iter(load(path, indices=None))
    assert [("one of 2 ranks" in str(each.message), Path(each.filename).name) for each in caught] == [
        (True, "making.py")
    ] * 2


def check_accelerate(accelerator, path, folder):
    rank = accelerator.process_index
    np.random.seed(rank)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        train = prepare(accelerator, load(path, batch_size=2, seed=None))
        validation = prepare(accelerator, load(path, train=False, indices=range(21)))
        gathered = [accelerator.gather_for_metrics(labels) for _, labels in validation]
    assert torch.cat(gathered).tolist() == list(range(21))
    assert accelerator.gather(torch.tensor([train.seed])).unique().numel() == 1

    whole, syncs = [], []
    for _ in range(3):
        for batch in train:
            with accelerator.accumulate():
                whole.append(describe(batch))
                syncs.append(accelerator.sync_gradients)
            if len(whole) == 5:
                accelerator.save_state(folder)
    assert whole == bare_loop(load(path, batch_size=2, seed=train.seed, rank=rank, world_size=2), 3)
    assert syncs == [False, True, True] * 3
    accelerator.wait_for_everyone()
    accelerator.load_state(folder)
    assert bare_loop(train, 2) == whole[5:]
    accelerator.load_state(folder)
    assert bare_loop(accelerator.skip_first_batches(train, 2)) + bare_loop(train) == whole[5:]

    accelerator.dataloader_config.split_batches = True
    assert prepare(accelerator, load(path, batch_size=4)).batch_size == 2
    with pytest.raises(ConfigError, match="multiple of the 2 processes"):
        prepare(accelerator, load(path, batch_size=3))


def check_buckets(accelerator, path):
    gathered = []
    for images, labels in prepare(accelerator, load_buckets(path)):
        assert len(accelerator.gather(torch.tensor([images.shape])).unique(dim=0)) == 1
        gathered += accelerator.gather_for_metrics(labels).ravel().tolist()
    assert sorted(gathered) == list(range(20))


def main(path, folder):
    early, early_plain = load(path, batch_size=2, seed=None, distributed="auto"), load(path)
    early_own = load(path, batch_size=2, order=Strided, distributed="auto")
    assert (early.world_size, early.distributed, len(early)) == (1, False, 6)
    for loader, arguments in ((early, {"seed": 0}), (early_own, {"order": Strided})):
        saved = load(path, batch_size=2, rank=0, world_size=2, **arguments)
        next(iter(saved))
        loader.load_state_dict(saved.state_dict())

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    check_loaders_made_before_the_group(path, early, early_own, early_plain)
    check_buckets(accelerator, path)
    check_accelerate(accelerator, path, folder)
    accelerator.end_training()


if __name__ == "__main__":
    main(*sys.argv[1:])
