"""The loader's settings that decide which samples a rank loads, and in what order."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import xxhash

from ..errors import ConfigError
from ..pipeline.arguments import whole_number
from ..pipeline.draws import hash_key
from ..reader import Reader
from ..traversal_order import TraversalOrder
from ..traversal_order.base import GlobalOrder
from . import ranks
from .ordering import (
    ORDER_MAP,
    Ordering,
    OwnOrdering,
    SharedOrdering,
    is_shared,
    order_class,
    sample_ids,
    sample_weights,
)

_UNSEEDED_LOADERS = itertools.count()
_Value = TypeVar("_Value")


class default_property(cached_property[_Value]):
    """A property that is computed at each use, until the instance is assigned a value of its own."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else self.func(instance)


class Sampling:
    """Keeps the order's object in step with the attributes that users assign, and turns them into an `Ordering`."""

    reader: Reader
    global_batch_size: int | None

    def _init_ranks(self, distributed: bool | str | None, rank: int | None, world_size: int | None, seed: Any) -> None:
        is_given = rank is not None or world_size is not None
        self._finds_ranks = distributed == "auto" and not is_given
        if is_given or (distributed and not self._finds_ranks):
            self.distributed, (self.rank, self.world_size) = True, ranks.rank_and_world_size(rank, world_size)
        elif distributed is not None and not distributed:
            self.distributed = False
        self.has_default_seed = seed is None
        if seed is None:  # Ranks need the same, and do not talk to each other.
            seed = 0 if distributed or is_given else _random_seed()
        self._seed = whole_number("Loader", "seed", seed)

    def _init_order(self, order: Any, order_kwargs: Mapping[str, Any] | None, indices: Any, weights: Any) -> None:
        self._order_class, self._order_kwargs = order_class(order), dict(order_kwargs or {})
        self._order: TraversalOrder | None = None  # Made when it is first needed.
        self._order_was_assigned, self._order_ranks = False, (self.distributed, self.rank, self.world_size)
        self.weights, self.indices = weights, indices

    @default_property
    def distributed(self) -> bool:
        """Whether the loader is one of a set of ranks. With "auto", whether a process group exists now."""
        return self._finds_ranks and ranks.has_group()

    @default_property
    def rank(self) -> int:
        """This loader's place among the ranks, from 0."""
        return ranks.data_parallel()[0] if self._finds_ranks else 0

    @default_property
    def world_size(self) -> int:
        """The number of ranks that share each epoch."""
        return ranks.data_parallel()[1] if self._finds_ranks else 1

    @property
    def seed(self) -> int:
        """Decides the order and every built-in augmentation. An assignment takes effect with the next epoch."""
        return self._seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._seed, self.has_default_seed = whole_number("Loader", "seed", seed), False
        self._update_order(seed=self._seed)

    @property
    def indices(self) -> np.ndarray:
        """The ids of the samples to load. An assignment takes effect with the next epoch; None means all."""
        return self._indices

    @indices.setter
    def indices(self, given: Sequence[int] | np.ndarray | None) -> None:
        self._indices = (
            np.arange(len(self.reader)) if given is None else sample_ids("indices", given, self.reader.dataset)
        )
        self._has_given_indices = given is not None
        self._update_order(indices=self._indices)

    @property
    def weights(self) -> np.ndarray | None:
        """One for each sample of the file, or None. An assignment takes effect with the next epoch."""
        return self._weights

    @weights.setter
    def weights(self, given: Sequence[float] | np.ndarray | None) -> None:
        self._weights = None if given is None else sample_weights(given, self.reader.dataset)

    @property
    def traversal_order(self) -> TraversalOrder:
        """The order as an object. It can be changed, or replaced by another, between epochs."""
        if (now := (self.distributed, self.rank, self.world_size)) != self._order_ranks:
            self._order_ranks = now
            self._update_order(distributed=self.distributed)
        if self._order is None:
            self._order = self._order_class(self, **self._order_kwargs)
        return self._order

    @traversal_order.setter
    def traversal_order(self, order: TraversalOrder) -> None:
        self._ordering_of(order)  # Refuses an order that does not go with the other settings.
        self._order, self._order_class, self._order_was_assigned = order, type(order), True

    def _check_sharding(self, ordering: Ordering) -> None:
        """At an epoch's start and not at construction, since a framework may yet shard the loader."""
        was_chosen = self._finds_ranks or "distributed" in vars(self) or self.world_size > 1
        if was_chosen or (count := ranks.data_parallel()[1]) == 1:
            return
        situation = f"This process is one of {count} ranks, but its Loader was not given distributed="
        choices = (
            'Give distributed="auto" to share the samples among the ranks (with Accelerate, use '
            "ffcv_pipeline.integrations.accelerate.prepare), or distributed=False to load them all on each rank."
        )
        has_indices = self._has_given_indices or not np.array_equal(ordering.indices, self.indices)
        if ordering.is_shared and not ordering.is_sequential and not has_indices:
            raise ConfigError(f"{situation}, so all ranks would train on the same samples. {choices}")
        self.distributed = False  # One warning is enough.
        warnings.warn(f"{situation}, so it loads all of its indices on each rank. {choices}", stacklevel=6)

    def _update_order(self, **changed: Any) -> None:
        """A user's class is built again instead, since it may have derived anything from the indices or the seed."""
        if self._order is not None and (is_shared(self._order_class) or self._order_was_assigned):
            vars(self._order).update(changed)
        else:
            self._order = None

    def _ordering(self) -> Ordering:
        kind = self._order_class
        if self._order is None and not self._order_kwargs and kind in ORDER_MAP.values():
            # No object is made for a built-in order, since that would put the loader in a reference cycle.
            return SharedOrdering(cast(type[GlobalOrder], kind), self.indices, self.weights, self.seed)
        return self._ordering_of(self.traversal_order)

    def _ordering_of(self, order: TraversalOrder) -> Ordering:
        if isinstance(order, GlobalOrder) and is_shared(type(order)):
            # FFCV's users change the subset by assigning to the order's own attribute.
            indices = sample_ids("traversal_order.indices", order.indices, self.reader.dataset)
            return SharedOrdering(type(order), indices, self.weights, order.seed, order.count_repeats())
        ordering = OwnOrdering(order_class(type(order)), self.indices, self.weights, order.sample_order)
        if self.global_batch_size is not None:
            raise ConfigError("Loader: global_batch_size needs a built-in order, since yours chooses each rank's part.")
        return ordering


def _random_seed() -> int:
    """Fixed by `np.random.seed`, as in FFCV, but without advancing that generator. Each loader gets another."""
    _, words, position, *_ = np.random.get_state()
    return hash_key(xxhash.xxh3_64_intdigest(np.asarray(words).data), position, next(_UNSEEDED_LOADERS)) >> 32
