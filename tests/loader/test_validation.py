"""By default a sequential loader gives each sample exactly once, and ranks never train on the same samples unasked."""

import itertools
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ffcv_pipeline import Loader, imagenet_loader
from ffcv_pipeline.errors import ConfigError
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.loader.schedule import Schedule
from ffcv_pipeline.traversal_order import RepeatedAugmentation
from tests.loader.making import ids


def labels(path, batch_size, **arguments):
    return Loader(path, batch_size, 1, pipelines={"image": None}, with_indices=True, **arguments)


def on_ranks(path, count, batch_size, **arguments):
    return [labels(path, batch_size, rank=rank, world_size=count, **arguments) for rank in range(count)]


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        ({}, 48),
        ({"pad": True}, 48),
        ({"drop_last": True}, 40),
        ({"order": OrderOption.RANDOM}, 40),
        ({"weights": np.ones(48)}, 40),
    ],
)
def test_only_a_shuffled_loader_drops_its_last_samples_unasked(image_file, arguments, count):
    assert len(ids(labels(image_file, 10, **arguments))) == count


@pytest.mark.parametrize("arguments", [{}, {"order": OrderOption.RANDOM}])
def test_validation_on_ranks_gives_each_image_once_in_as_many_batches(image_file, arguments):
    def load(**more):
        common = {"indices": range(13), "world_size": 3} | arguments | more
        return [imagenet_loader(image_file, False, 2, 8, "cpu", rank=rank, **common) for rank in range(3)]

    assert sorted(itertools.chain(*map(ids, load()))) == list(range(13))
    assert [(len(loader), len(list(loader))) for loader in load()] == [(3, 3)] * 3
    assert [len(ids(loader)) for loader in load(pad=True)] == [5] * 3


@settings(max_examples=400)
@given(st.integers(0, 60), st.integers(1, 5), st.integers(1, 4), st.integers(1, 3), st.integers(0, 4), st.booleans())
def test_an_unpadded_epoch_is_exact_and_even_wherever_it_can_be(samples, ranks, batch_size, micro, less, gathered):
    step_size, order = max(batch_size * ranks * micro - less % ranks, ranks * micro), np.arange(samples)
    layout = "all" if gathered else "none"
    schedules = [Schedule(batch_size, step_size, rank, ranks, False, False, layout) for rank in range(ranks)]
    epochs = [list(schedule.batches(order, 0)) for schedule in schedules]
    batches = [batch.ids.tolist() for epoch in epochs for batch in epoch]
    assert sorted(itertools.chain(*batches)) == order.tolist()
    assert all(0 < len(batch) <= batch_size for batch in batches)
    assert [schedule.count(samples) for schedule in schedules] == list(map(len, epochs))
    if step_size == batch_size * ranks:
        is_possible = samples // ranks >= -(-samples // step_size)  # The poorest rank has a sample for each batch.
        assert (len(set(map(len, epochs))) == 1) == is_possible
    for reached in {batch.reached for batch in epochs[0]}:
        rests = [list(schedule.batches(order, reached)) for schedule in schedules]
        assert sorted(one for rest in rests for batch in rest for one in batch.ids) == order[reached:].tolist()
        assert [schedule.count(samples - reached) for schedule in schedules] == list(map(len, rests))


def test_a_state_from_before_the_short_step_resumes_on_any_ranks(image_file):
    loaders = on_ranks(image_file, 4, 3, indices=range(13))
    iterators = list(map(iter, loaders))
    seen = [label for batches in iterators for label in ids([next(batches)])]
    assert len({str(loader.state_dict()) for loader in loaders}) == 1
    for count in (1, 3, 4):
        resumed = on_ranks(image_file, count, 3, indices=range(13))
        for loader in resumed:
            loader.load_state_dict(loaders[0].state_dict())
        assert sorted(itertools.chain(seen, *map(ids, resumed))) == list(range(13))


@pytest.fixture
def in_a_group(monkeypatch):
    monkeypatch.setattr("ffcv_pipeline.loader.ranks.in_group", lambda: (1, 2))


@pytest.mark.parametrize(
    "arguments",
    [
        {"order": OrderOption.RANDOM},
        {"order": OrderOption.QUASI_RANDOM, "seed": 1},
        {"order": RepeatedAugmentation},
        {"weights": np.ones(48)},
    ],
)
def test_an_unsharded_shuffle_is_refused_in_a_group_and_both_choices_work(image_file, in_a_group, arguments):
    loader = labels(image_file, 4, **arguments)
    for one in (loader, loader, loader.filter("label", lambda label: label > 3)):
        with pytest.raises(ConfigError, match=r'one of 2 ranks.*distributed="auto".*distributed=False'):
            iter(one)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(ids(labels(image_file, 4, distributed="auto", **arguments))) == 24
        assert len(ids(labels(image_file, 4, distributed=False, **arguments))) == 48


@pytest.mark.parametrize("arguments", [{}, {"order": OrderOption.RANDOM, "indices": range(1, 48, 2)}])
def test_a_loader_that_may_be_meant_for_each_rank_warns_once(image_file, in_a_group, arguments):
    loader = labels(image_file, 4, **arguments)
    with pytest.warns(UserWarning, match="one of 2 ranks") as caught:
        assert len(ids(loader)) == len(ids(loader)) == len(loader.indices)
    assert len(caught) == 1
