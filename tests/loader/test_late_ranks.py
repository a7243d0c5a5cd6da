"""What a loader does for frameworks that make their process group late and tell the epoch to a sampler."""

import copy

import pytest
import torch

from ffcv_pipeline import imagenet_loader
from tests.loader.making import augmenting, ids, samples


def test_without_a_group_auto_is_one_rank_with_the_seed_of_several(image_file):
    loader = augmenting(image_file, seed=None, distributed="auto")
    assert (loader.rank, loader.world_size, loader.distributed) == (0, 1, False)
    assert samples(loader) == samples(augmenting(image_file, seed=0))
    assert augmenting(image_file, distributed="auto", rank=1, world_size=2).rank == 1


@pytest.mark.parametrize(
    ("variables", "gpus", "workers"),
    [
        ({"LOCAL_WORLD_SIZE": "2"}, 4, 12),
        ({"MASTER_ADDR": "127.0.0.1"}, 1, 3),
        ({}, 4, 6),
        ({}, 0, 3),
        ({"SLURM_NTASKS": "8", "SLURM_CPUS_PER_TASK": "10"}, 4, 10),
        ({"SLURM_NTASKS": "1", "SLURM_CPUS_PER_TASK": "24"}, 8, 3),
    ],
)
def test_the_share_of_the_cores_follows_a_late_group(image_file, monkeypatch, variables, gpus, workers):
    monkeypatch.setattr("ffcv_pipeline.loader.ranks.usable_cores", lambda: 24)
    monkeypatch.setattr("os.environ", {})
    loader, given = (
        augmenting(image_file, distributed="auto"),
        augmenting(image_file, distributed="auto", num_workers=5),
    )
    assert loader.num_workers == 24
    monkeypatch.setattr("os.environ", variables)
    monkeypatch.setattr("ffcv_pipeline.loader.ranks.in_group", lambda: (3, 8))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert (loader.num_workers, given.num_workers) == (workers, 5)


def test_the_device_is_found_as_each_epoch_starts(image_file, monkeypatch):
    """The meta device stands in for the GPU that the framework chooses later."""
    chosen = ["cpu"]
    monkeypatch.setattr("ffcv_pipeline.transforms.ops.default_device", lambda: torch.device(chosen[0]))
    with monkeypatch.context() as with_a_gpu:
        with_a_gpu.setattr(torch.cuda, "is_available", lambda: True)
        loader = imagenet_loader(image_file, batch_size=4, resolution=8, distributed="auto")
    for chosen[0] in ("cpu", "meta"):
        assert [output.device.type for output in next(iter(loader))] == chosen * 2


def test_the_sampler_moves_only_an_iterator_that_has_given_no_batch(image_file):
    loader, plain = augmenting(image_file), augmenting(image_file)
    epochs = [samples(plain) for _ in range(3)]
    iter(loader)
    batches = iter(loader)
    loader.sampler.set_epoch(0)
    assert samples([next(batches)]) == epochs[0][:1] and loader.next_epoch == 1
    loader.sampler.set_epoch(2)
    assert samples(batches) == epochs[0][1:] and samples(copy.deepcopy(loader)) == samples(loader) == epochs[2]


def test_the_sampler_keeps_a_loaded_position_through_a_probe(image_file):
    loader, broken = augmenting(image_file), augmenting(image_file)
    rest = iter(broken)
    next(rest)
    loader.load_state_dict(broken.state_dict())
    iter(loader)
    loader.sampler.set_epoch(0)
    assert samples(loader) == samples(rest)
    loader.sampler.set_epoch(0)
    assert samples(loader) == samples(augmenting(image_file))


def test_the_sampler_lists_the_ranks_ids_and_can_be_replaced(image_file):
    loader = augmenting(image_file, rank=1, world_size=2, drop_last=False)
    assert (len(loader.sampler), list(loader.sampler)) == (len(ids(copy.copy(loader))), ids(loader))
    loader.sampler = loader  # As programs did before it had one.
    assert loader.sampler is loader
