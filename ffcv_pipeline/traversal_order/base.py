"""What an order is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..pipeline._draws import generator

__all__ = ["TraversalOrder"]


class TraversalOrder(ABC):
    """Subclass this and give the class as a loader's `order`. It is built as `order(loader, **order_kwargs)`."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader
        self.indices: np.ndarray = loader.indices
        self.seed: int = loader.seed
        self.distributed: bool = loader.distributed

    @abstractmethod
    def sample_order(self, epoch: int) -> Sequence[int] | np.ndarray:
        """This rank's sample ids for the epoch."""


class GlobalOrder(TraversalOrder):
    """One order for all ranks, which take turns in it. So it does not depend on how many there are."""

    def sample_order(self, epoch: int) -> np.ndarray:
        ids, ranks = self._all_ids(epoch), self.loader.world_size
        if self.loader.pad:
            ids = np.resize(ids, -(-len(ids) // ranks) * ranks)
        return ids[self.loader.rank :: ranks]

    def _all_ids(self, epoch: int) -> np.ndarray:
        ids = np.array(self.indices, np.int64)
        if self.loader.weights is not None and len(ids):
            bounds = np.cumsum(self.loader.weights[ids])
            points = generator(self.seed, epoch, "weights").random_sample(len(ids)) * bounds[-1]
            ids = ids[np.searchsorted(bounds, np.minimum(points, np.nextafter(bounds[-1], 0)), "right")]
        return self._arrange(ids, generator(self.seed, epoch, "order"))

    @abstractmethod
    def _arrange(self, ids: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        """Put the ids in order. It may do so in place."""
