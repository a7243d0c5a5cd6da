"""What an order is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..pipeline.draws import generator

__all__ = ["TraversalOrder"]

Extents = tuple[np.ndarray, np.ndarray]  # Where each sample's stored values start and end.


class TraversalOrder(ABC):
    """Subclass this and give the class as a loader's `order`. It is built as `order(loader, **order_kwargs)`."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader
        self.indices: np.ndarray = loader.indices
        self.seed: int = loader.seed
        self.distributed: bool = loader.distributed

    @abstractmethod
    def sample_order(self, epoch: int) -> Sequence[int] | np.ndarray:
        """This rank's sample ids for the `epoch`."""


class GlobalOrder(TraversalOrder):
    """One order, whose positions go to the ranks round-robin. So it does not depend on how many there are."""

    def sample_order(self, epoch: int) -> np.ndarray:
        loader = self.loader
        extents, repeats = loader.reader.extents, self.count_repeats()
        ids = for_all_ranks(type(self), self.indices, loader.weights, extents, self.seed, epoch, repeats)
        if loader.pad:
            ids = np.resize(ids, -(-len(ids) // loader.world_size) * loader.world_size)
        return ids[loader.rank :: loader.world_size]

    def count_repeats(self) -> int:
        """At how many positions in a row each sample stands."""
        return 1

    @staticmethod
    @abstractmethod
    def arrange(ids: np.ndarray, extents: Extents, random: np.random.RandomState) -> np.ndarray:
        """Put the ids in order. It may do so in place."""


def for_all_ranks(
    kind: type[GlobalOrder],
    indices: np.ndarray,
    weights: np.ndarray | None,
    extents: Extents,
    seed: int,
    epoch: int,
    repeats: int,
) -> np.ndarray:
    """The sample at each position of an epoch."""
    ids = np.array(indices, np.int64)
    if weights is not None and len(ids):
        bounds = np.cumsum(weights[ids])
        points = generator(seed, epoch, "weights").random_sample(len(ids)) * bounds[-1]
        ids = ids[np.searchsorted(bounds, np.minimum(points, np.nextafter(bounds[-1], 0)), "right")]
    ids = kind.arrange(ids, extents, generator(seed, epoch, "order"))
    return ids if repeats == 1 else ids[np.arange(len(ids)) // repeats]
