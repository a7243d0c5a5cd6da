"""Batches are a function of the seed, the epoch and the position."""

import json
import random
import sys
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DistributedSampler

from ffcv_pipeline.errors import ConfigError
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.transforms import Cutout, RandomTranslate
from tests.loader.making import augmenting, ids, samples
from tests.support.pictures import write_images
from tests.support.processes import Python


def ranks(path, world_size, batch_size, **arguments):
    return [augmenting(path, batch_size, rank=rank, world_size=world_size, **arguments) for rank in range(world_size)]


def steps(loaders):
    """What all ranks together hold at each step."""
    result = {}
    for loader in loaders:
        for number, batch in enumerate(samples(loader)):
            result.setdefault(number // loader.micro_batches, []).extend(batch)
    return [sorted(step) for step in result.values()]


@pytest.mark.parametrize("order", OrderOption)
def test_threads_and_storage_change_nothing(image_file, order):
    def two_epochs(**arguments):
        loader = augmenting(image_file, 5, RandomTranslate(2), Cutout(3), order=order, **arguments)
        return samples(loader), samples(loader)

    expected = two_epochs(num_workers=1, batches_ahead=0)
    assert two_epochs(num_workers=7, batches_ahead=20) == expected
    assert two_epochs(num_workers=2, os_cache=False) == expected
    assert two_epochs(os_cache=False, cache_bytes=1, verify=True) == expected


@pytest.mark.parametrize("order", OrderOption)
def test_epochs_and_seeds_all_differ(image_file, order):
    loaders = [augmenting(image_file, order=order, seed=seed) for seed in (0, 1, None, None)]
    epochs = [list(loader) for loader in loaders for _ in range(2)]
    assert len({str(samples(epoch)) for epoch in epochs}) == 8
    assert len({str(ids(epoch)) for epoch in epochs}) == (1 if order is OrderOption.SEQUENTIAL else 8)
    assert all(sorted(ids(epoch)) == list(range(48)) for epoch in epochs)


def test_a_seed_means_the_same_in_every_release(image_file):
    """Saved states rely on it."""
    assert ids(augmenting(image_file, seed=0))[:8] == [26, 7, 28, 22, 16, 6, 46, 23]


def test_seeding_numpy_fixes_the_default_seed(image_file, monkeypatch):
    def seed_in_a_new_run(numpy_seed):
        monkeypatch.setattr("ffcv_pipeline.loader.sampling._UNSEEDED_LOADERS", iter([0]))
        np.random.seed(numpy_seed)
        return augmenting(image_file, seed=None).seed

    assert seed_in_a_new_run(0) == seed_in_a_new_run(0) != seed_in_a_new_run(1)


def test_set_epoch(image_file):
    loader = augmenting(image_file)
    epochs = [samples(loader) for _ in range(3)]
    loader.set_epoch(1)
    assert (samples(loader), loader.next_epoch) == (epochs[1], 2)
    loader.next_epoch = 0
    assert samples(loader) == epochs[0]


@pytest.mark.parametrize("order", OrderOption)
def test_steps_are_the_same_on_any_number_of_ranks(image_file, order):
    expected = steps([augmenting(image_file, 14, order=order, drop_last=True)])
    assert steps(ranks(image_file, 2, 7, order=order, drop_last=True)) == expected
    for world_size, batch_size in [(1, 4), (3, 2), (4, 100)]:
        loaders = ranks(image_file, world_size, batch_size, order=order, global_batch_size=14, drop_last=True)
        assert steps(loaders) == expected
        assert all(len(list(loader)) == len(loader) == 3 * loader.micro_batches for loader in loaders)
        assert max(len(labels) for loader in loaders for _, labels in loader) <= batch_size


IN_A_GROUP = """
import sys, torch.distributed
from tests.loader.making import augmenting, ids

path, meeting, rank = sys.argv[1:]
torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=int(rank), world_size=2)
print("loading")
loader = augmenting(path, 4, seed=None, distributed=True)
print([ids(loader), ids(augmenting(path, 4, distributed=True, rank=0, world_size=1))])
torch.distributed.destroy_process_group()
"""


def test_unseeded_ranks_of_a_process_group_agree_in_silence(image_file, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    command, root = ("-c", IN_A_GROUP, image_file, tmp_path / "meeting"), Path(__file__).parents[2]
    with Python(*command, 0, cwd=root) as one, Python(*command, 1, cwd=root) as other:
        first, second = (json.loads(process.communicate()[0].partition("loading")[2]) for process in (one, other))
    assert len(first[0]) == 24 and sorted(first[0] + second[0]) == list(range(48))
    assert first[1] == second[1] == ids(augmenting(image_file))


@given(count=st.integers(1, 30), world_size=st.integers(1, 5), batch_size=st.integers(1, 7))
def test_ranks_share_a_subset(image_file, count, world_size, batch_size):
    subset = list(range(47, 47 - count, -1))
    arguments = {"indices": subset, "order": OrderOption.SEQUENTIAL, "num_workers": 1}
    for rank, loader in enumerate(ranks(image_file, world_size, batch_size, pad=True, **arguments)):
        assert ids(loader) == [subset[i] for i in DistributedSampler(subset, world_size, rank, shuffle=False)]
        assert len(loader) == len(list(loader))
    for rank, loader in enumerate(ranks(image_file, world_size, batch_size, **arguments)):
        assert ids(loader) == subset[rank::world_size]
        assert len(loader) == len(list(loader))


@pytest.mark.parametrize("order", OrderOption)
@pytest.mark.parametrize("arguments", [{}, {"drop_last": False, "os_cache": False}, {"weights": np.arange(48)}])
def test_resuming_at_every_position(image_file, order, arguments):
    original = augmenting(image_file, 10, order=order, **arguments)
    original.set_epoch(2)
    states, batches = [original.state_dict()], []
    for batch in original:
        batches += samples([batch])
        states.append(json.loads(json.dumps(original.state_dict())))
    finished, following = original.state_dict(), samples(original)

    for taken, state in enumerate(states):
        resumed = augmenting(image_file, 10, order=order, seed=None, **arguments)
        resumed.load_state_dict(state)
        resumed.set_epoch(2)
        assert resumed.state_dict() == state
        assert (samples(resumed), samples(resumed)) == (batches[taken:], following)
    resumed.load_state_dict(finished)
    assert samples(resumed) == following


def test_resuming_on_other_ranks_and_between_micro_batches(image_file):
    before = ranks(image_file, 2, 2, global_batch_size=12)
    for loader in before:
        assert len(list(islice(loader, 4))) == 4  # A step and a third.
    state = before[0].state_dict()
    assert state == before[1].state_dict() and len(json.dumps(state)) < 200
    after = ranks(image_file, 3, 4)
    for loader in after:
        loader.load_state_dict(state)
    assert steps(after) == steps([augmenting(image_file, 12)])[1:]


def test_a_state_that_does_not_fit_is_refused(image_file, pictures, tmp_path):
    loader = augmenting(image_file)
    next(iter(loader))
    state = loader.state_dict()
    for other, complaint in [
        (augmenting(write_images(tmp_path / "f", pictures[::-1])), "another dataset"),
        (augmenting(image_file, order=OrderOption.QUASI_RANDOM), "another order"),
        (augmenting(image_file, indices=range(40)), "other indices"),
        (augmenting(image_file, weights=np.ones(48)), "or weights"),
    ]:
        with pytest.raises(ConfigError, match=complaint):
            other.load_state_dict(state)
    for wrong, complaint in [
        ({}, "not a loader's"),
        (state | {"version": 2}, "upgrade"),
        (state | {"epoch": -1}, "dam"),
    ]:
        with pytest.raises(ConfigError, match=complaint):
            loader.load_state_dict(wrong)
    loader.load_state_dict(state)
    loader.indices = range(40)
    with pytest.raises(ConfigError, match="other indices"):
        iter(loader)


def test_weights(image_file):
    weights = np.zeros(48)
    weights[[0, 5, 47]] = 1, 3, 4
    loader = augmenting(image_file, 48, weights=torch.tensor(weights), side=1)
    counts = Counter(i for _ in range(50) for i in ids(loader))
    assert counts == pytest.approx({0: 300, 5: 900, 47: 1200}, abs=80)
    loader.indices = [5, 6] * 24
    assert ids(loader) == [5] * 48


def test_indices_can_change_between_epochs(image_file):
    loader = augmenting(image_file, 2, with_indices=True)
    batches = iter(loader)
    loader.indices = np.array([3, 9, 9, 40], np.uint64)
    assert len(list(batches)) == 24 and len(loader) == 2
    epoch = list(loader)
    assert sorted(ids(epoch)) == [3, 9, 9, 40]
    assert all((labels == indices).all() for _, labels, indices in epoch)


def test_nothing_global_changes(image_file):
    def snapshot():
        return torch.get_num_threads(), torch.get_rng_state().tolist(), random.getstate(), str(np.random.get_state())

    before, indices = snapshot(), list(range(48))
    list(augmenting(image_file, seed=None, indices=indices, num_workers=3))
    assert snapshot() == before and indices == list(range(48))


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_weights_may_be_assigned(image_file, kind):
    loader = augmenting(image_file)
    loader.weights = kind([0] * 47 + [1])
    assert ids(loader) == [47] * 48
    with pytest.raises(ConfigError, match="one number for each"):
        loader.weights = kind([1])


def test_the_advice_for_a_stale_position_works(image_file):
    loader = augmenting(image_file)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    loader.indices = range(16)
    with pytest.raises(ConfigError, match=r"set_epoch\(1\)"):
        iter(loader)
    loader.set_epoch(1)
    assert sorted(ids(loader)) == list(range(16))
