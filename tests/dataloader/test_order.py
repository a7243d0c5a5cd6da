"""The order of the samples, the random draws, and saved states."""

import copy
import inspect
import io
import itertools
import pickle
import random

import pytest
import torch
from timm.data.distributed_sampler import RepeatAugSampler
from torch.utils import data
from torchdata.stateful_dataloader.sampler import RandomSampler as StatefulRandomSampler
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

from ffcv_pipeline import DataLoader
from ffcv_pipeline.errors import ConfigError
from tests.dataloader.helpers import AUGMENT, UNKNOWN, crops_of, labels_of

both_ways = pytest.mark.parametrize("transform", [AUGMENT, UNKNOWN], ids=["compiled", "workers"])


class EagerBatches:
    """Draws as it starts, and gives batches of growing size."""

    def __iter__(self):
        return iter([part.tolist() for part in torch.randperm(24).tensor_split([1, 4, 10])])


class Endless:
    def __iter__(self):
        generator = torch.Generator().manual_seed(3)
        while True:
            yield from torch.randperm(24, generator=generator)


class StatefulEndless:
    position = 0

    def __iter__(self):
        while True:
            self.position += 1
            yield self.position * 7 % 10

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


ORDERS = {
    "shuffle": lambda dataset: {"batch_size": 5, "shuffle": True},
    "persistent": lambda dataset: {"batch_size": 5, "shuffle": True, "persistent_workers": True, "drop_last": True},
    "generator": lambda dataset: {"batch_size": 5, "shuffle": True, "generator": torch.Generator().manual_seed(4)},
    "weighted": lambda dataset: {"batch_size": 5, "sampler": data.WeightedRandomSampler(range(1, 25), 30)},
    "batches": lambda dataset: {"batch_sampler": EagerBatches()},
    "endless": lambda dataset: {"batch_size": 5, "sampler": Endless()},
}
RESUMABLE = ORDERS | {
    "stateful endless": lambda dataset: {"batch_size": 5, "sampler": StatefulEndless()},
    "torchdata's random": lambda dataset: {"batch_size": 5, "sampler": StatefulRandomSampler(dataset)},
    "torchdata's sharded": lambda dataset: {"batch_size": 2, "sampler": StatefulDistributedSampler(dataset, 2, 1)},
}


def epoch(loader):
    return list(itertools.islice(loader, 8))


def stored(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def test_it_has_the_arguments_and_attributes_of_torch(folder):
    ours, theirs = (cls(folder(AUGMENT), 5, num_workers=1) for cls in (DataLoader, data.DataLoader))
    assert isinstance(ours, data.DataLoader) and inspect.signature(DataLoader) == inspect.signature(data.DataLoader)
    assert set(dir(theirs)) <= set(dir(ours)) and len(ours) == len(iter(ours)) == len(theirs) == 5
    with pytest.raises(ValueError, match="should not be set"):
        ours.batch_size = 3


@both_ways
@pytest.mark.parametrize("order", ORDERS)
def test_the_order_and_the_use_of_the_generator_are_those_of_torch(folder, transform, order):
    dataset, results = folder(transform), []
    for cls in (DataLoader, data.DataLoader):
        torch.manual_seed(0)
        loader = cls(dataset, num_workers=1, **ORDERS[order](dataset))
        results.append([(labels_of(epoch(loader)), torch.rand(1).item()) for _ in range(2)])
    assert results[0] == results[1]


def test_two_iterators_side_by_side_have_the_order_of_torch(folder):
    results = []
    for cls in (DataLoader, data.DataLoader):
        torch.manual_seed(0)
        loader = cls(folder(AUGMENT), 12, True, num_workers=1)
        results.append([labels_of(pair) for pair in zip(loader, loader, strict=True)])
    assert results[0] == results[1]


def test_draws_depend_on_the_seed_and_the_epoch_but_not_on_ranks_workers_or_order(folder):
    dataset = folder(AUGMENT)

    def run(seed, rank=None, **arguments):
        torch.manual_seed(seed)
        sampler = None if rank is None else data.DistributedSampler(dataset, 2, rank)
        loader, epochs = DataLoader(dataset, sampler=sampler, **arguments), []
        for number in range(2):
            if sampler:
                sampler.set_epoch(number)
            epochs.append(crops_of(loader))
            torch.rand(rank or 0)  # As dropout would.
        return epochs

    first, second = run(0, batch_size=24)
    assert run(0, batch_size=5, shuffle=True, num_workers=2) == [first, second]
    assert [one | other for one, other in zip(run(0, 0), run(0, 1, batch_size=7), strict=True)] == [first, second]
    for other in (second, run(1)[0]):
        assert sum(other[label] == first[label] for label in first) <= 1


def test_draws_are_new_in_a_new_loader_and_without_set_epoch_but_repeat_after_the_same_seed(folder):
    dataset = folder(AUGMENT)
    torch.manual_seed(0)
    first = crops_of(loader := DataLoader(dataset, 8))
    assert crops_of(DataLoader(dataset, 8)) != first
    torch.manual_seed(0)
    assert crops_of(loader) == first
    sharded = DataLoader(dataset, 8, sampler=data.DistributedSampler(dataset, 1, 0))
    assert crops_of(sharded) != crops_of(sharded)


def test_each_occurrence_of_a_sample_has_its_own_draws(folder):
    def run(batch_size):
        torch.manual_seed(0)
        return crops_of(DataLoader(folder(AUGMENT), batch_size, sampler=[3, 4, 3, 3, 4, 3]))

    assert len(set(run(4)[3])) == 4 and run(4) == run(1)


def test_repeats_that_go_to_different_ranks_differ(folder):
    dataset = folder(AUGMENT)

    def run(ranks):
        samplers = (RepeatAugSampler(dataset, ranks, rank, selected_round=0) for rank in range(ranks))
        torch.manual_seed(0)
        crops = crops_of(batch for sampler in samplers for batch in DataLoader(dataset, 4, sampler=sampler))
        return {label: set(hashes) for label, hashes in crops.items()}

    assert run(3) == run(1) and {len(hashes) for hashes in run(3).values()} == {3}


@pytest.mark.parametrize("order", RESUMABLE)
@pytest.mark.parametrize("taken", [0, 2, 9])
@pytest.mark.parametrize("restores_generator", [False, True])
def test_a_state_gives_the_batches_that_remained_and_the_epoch_after(folder, order, taken, restores_generator):
    def rest(*epochs):
        return [list(crops_of(epoch(batches)).items()) for batches in epochs[: 1 if "endless" in order else 2]]

    dataset = folder(AUGMENT)
    torch.manual_seed(0)
    loader = DataLoader(dataset, num_workers=1, **RESUMABLE[order](dataset))
    epoch(loader)
    has_ended = len(list(itertools.islice(batches := iter(loader), taken))) < taken
    state, generator = stored(loader.state_dict()), torch.get_rng_state()
    expected = rest(loader if has_ended else batches, loader)

    torch.manual_seed(1)
    resumed = DataLoader(dataset, num_workers=2, **RESUMABLE[order](dataset))
    resumed.load_state_dict(state)
    if restores_generator:
        torch.set_rng_state(generator)
    assert rest(resumed, resumed) == expected


@both_ways
@pytest.mark.parametrize("workers", [0, 1])
def test_a_resumed_run_has_the_order_of_one_that_went_on(folder, transform, workers):
    torch.manual_seed(0)
    loader = DataLoader(folder(transform), 5, True, num_workers=workers)
    batches = iter(loader)
    next(batches)
    state, expected = stored(loader.state_dict()), [labels_of(batches), labels_of(loader)]
    torch.manual_seed(1)
    resumed = DataLoader(folder(transform), 5, True, num_workers=workers)
    resumed.load_state_dict(state)
    assert [labels_of(resumed), labels_of(resumed)] == expected


def test_a_state_holds_the_epoch_of_the_sampler(folder):
    dataset = folder(AUGMENT)
    loader, resumed = (DataLoader(dataset, 4, sampler=data.DistributedSampler(dataset, 2, 0)) for _ in range(2))
    loader.sampler.set_epoch(3)
    next(batches := iter(loader))
    resumed.load_state_dict(loader.state_dict())
    assert list(crops_of(resumed).items()) == list(crops_of(batches).items())


class Counting(data.IterableDataset):
    def __iter__(self):
        return iter(torch.randperm(12).tolist())


class StatefulCounting(data.IterableDataset):
    position = 0

    def __iter__(self):
        while self.position < 12:
            self.position += 1
            yield self.position
        self.position = 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


@pytest.mark.parametrize("cls", [Counting, StatefulCounting])
@pytest.mark.parametrize("workers", [0, 2])
def test_an_iterable_dataset_resumes(cls, workers):
    loader, resumed = (DataLoader(cls(), 3, num_workers=workers) for _ in range(2))
    next(batches := iter(loader))
    resumed.load_state_dict(stored(loader.state_dict()))
    remaining = [batch.tolist() for batch in batches]
    assert len(remaining) == 4 * max(workers, 1) - 1 and [batch.tolist() for batch in resumed] == remaining


def test_a_foreign_state_is_refused_and_an_empty_one_ignored(folder):
    loader = DataLoader(folder(AUGMENT), 8)
    loader.load_state_dict({})
    with pytest.raises(ConfigError, match="takes what state_dict"):
        loader.load_state_dict({"_num_yielded": 3})
    assert len(list(loader)) == 3


@pytest.mark.parametrize("duplicate", [copy.copy, lambda loader: pickle.loads(pickle.dumps(loader))])
def test_a_copy_gives_the_same_next_epoch(folder, duplicate):
    loader = DataLoader(folder(AUGMENT), 8)
    list(loader)
    assert crops_of(duplicate(loader)) == crops_of(loader)


def test_random_collation_does_not_move_the_generators_of_the_script(folder):
    def collate(samples):
        return torch.rand(1).item(), random.random()

    torch.manual_seed(0)
    batches = iter(DataLoader(folder(AUGMENT), 8, collate_fn=collate))
    before = torch.get_rng_state(), random.getstate()
    assert len({number for batch in batches for number in batch}) == 6
    assert torch.equal(torch.get_rng_state(), before[0]) and random.getstate() == before[1]


def test_an_index_beyond_the_dataset_is_named(folder):
    with pytest.raises(IndexError, match="index 24, but the dataset has 24"):
        list(DataLoader(folder(AUGMENT), 2, sampler=[0, 24]))
