"""From a batch sampler's lists to draw keys: each sample's id, and how often it has come before in the pass."""

import copy
import operator
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from torch.utils.data import BatchSampler

_ID_BITS = 32


def ids_of(keys: np.ndarray) -> np.ndarray:
    return keys & ((1 << _ID_BITS) - 1)


def note_keys(counts: np.ndarray, keys: np.ndarray) -> None:
    """Bring each sample's count of occurrences up to these keys."""
    np.maximum.at(counts, ids_of(keys), (keys >> _ID_BITS).astype(counts.dtype) + 1)


def with_keys(batch_sampler: Iterable[Any], ids: np.ndarray, counts: np.ndarray) -> Iterable[Any]:
    """A batch sampler that gives keys in place of indices. `ids` has each index's id, and `counts` is updated.

    Where the order of all ranks can be reached, it is there that occurrences are counted. Otherwise the copies of a
    sample that go to different ranks would all be its first, and would be augmented alike.
    """
    outer: Any = copy.copy(batch_sampler) if _is_accelerate_wrapper(batch_sampler) else None
    if outer is not None:
        outer.batch_sampler = with_keys(outer.batch_sampler, ids, counts)
        return outer
    sampler: Any = batch_sampler.sampler if type(batch_sampler) is BatchSampler else None
    if type(sampler).__name__ == "DistributedSamplerWrapper" and hasattr(sampler.dataset, "_sampler"):  # Lightning's
        outer = copy.copy(batch_sampler)
        outer.sampler = copy.copy(sampler)
        outer.sampler.dataset = type(sampler.dataset)(_KeySampler(sampler.dataset._sampler, ids, counts))  # noqa: SLF001
        return outer
    return _KeyBatches(batch_sampler, sampler, ids, counts)


def _is_accelerate_wrapper(batch_sampler: object) -> bool:
    module = sys.modules.get("accelerate.data_loader")
    return module is not None and type(batch_sampler) in (module.BatchSamplerShard, module.SkipBatchSampler)


def _look_up(indices: Iterable[Any], ids: np.ndarray) -> np.ndarray:
    chosen = np.fromiter(map(operator.index, indices), np.int64)
    try:
        return ids[chosen]
    except IndexError:
        stray = chosen[np.abs(chosen + 0.5).argmax()]
        raise IndexError(f"The sampler gave the index {stray}, but the dataset has {len(ids):,} samples.") from None


def _count(ids: np.ndarray, counts: np.ndarray) -> np.ndarray:
    order = np.argsort(ids, kind="stable")
    in_order, occurrences = ids[order], counts[ids].astype(np.int64)
    occurrences[order] += np.arange(len(ids)) - np.searchsorted(in_order, in_order)
    np.add.at(counts, ids, counts.dtype.type(1))
    return ids | occurrences << _ID_BITS


class _KeyBatches:
    def __init__(self, batch_sampler: Iterable[Any], sampler: Any, ids: np.ndarray, counts: np.ndarray) -> None:
        self._batch_sampler, self._sampler, self._ids, self._counts = batch_sampler, sampler, ids, counts
        self.batch_size = getattr(batch_sampler, "batch_size", None)  # For Accelerate.
        # The samplers for repeated augmentation of timm, DeiT and torchvision deal a sample's copies out to the ranks.
        repeats = getattr(sampler, "num_repeats", None) or getattr(sampler, "repetitions", None)
        is_sharded = hasattr(sampler, "rank") and hasattr(sampler, "num_replicas")
        self._repeats = int(np.ceil(repeats)) if is_sharded and isinstance(repeats, int | float) else None
        self._taken = 0

    def __iter__(self) -> Iterator[list[int]]:
        return map(self._keys, iter(self._batch_sampler))  # Not a generator: a sampler may draw as it starts.

    def _keys(self, indices: Iterable[Any]) -> list[int]:
        ids = _look_up(indices, self._ids)
        if not self._repeats:
            return _count(ids, self._counts).tolist()
        positions = (self._taken + np.arange(len(ids))) * self._sampler.num_replicas + self._sampler.rank
        self._taken += len(ids)
        return (ids | positions % self._repeats << _ID_BITS).tolist()


class _KeySampler:
    """For a sampler that is listed whole before it is sharded."""

    def __init__(self, sampler: Any, ids: np.ndarray, counts: np.ndarray) -> None:
        self._sampler, self._ids, self._counts = sampler, ids, counts

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[int]:
        return iter(_count(_look_up(self._sampler, self._ids), self._counts).tolist())
