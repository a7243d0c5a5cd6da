"""The `order` argument as a value: a built-in order, which all ranks share, or a user's own for one rank."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar

import numpy as np
import torch
import xxhash

from ..errors import ConfigError
from ..sources.dataset import Dataset
from ..traversal_order import QuasiRandom, Random, Sequential, TraversalOrder
from ..traversal_order.base import GlobalOrder, for_all_ranks


class OrderOption(Enum):
    """The built-in orders: that of `indices`, a uniform shuffle, or a shuffle that storage serves in large reads."""

    SEQUENTIAL = auto()
    RANDOM = auto()
    QUASI_RANDOM = auto()


ORDER_TYPE = OrderOption | type[TraversalOrder]
ORDER_MAP: dict[Any, type[TraversalOrder]] = {
    OrderOption.SEQUENTIAL: Sequential,
    OrderOption.RANDOM: Random,
    OrderOption.QUASI_RANDOM: QuasiRandom,
}


def order_class(order: Any) -> type[TraversalOrder]:
    chosen = ORDER_MAP.get(order, order) if isinstance(order, Enum | str) else order
    if not (isinstance(chosen, type) and issubclass(chosen, TraversalOrder)):
        raise ConfigError(
            f"Loader: order is {order!r}; give OrderOption.SEQUENTIAL, OrderOption.RANDOM, "
            "OrderOption.QUASI_RANDOM or a subclass of TraversalOrder."
        )
    return chosen


def is_shared(order: type[TraversalOrder]) -> bool:
    return order.sample_order is GlobalOrder.sample_order


@dataclass(frozen=True, eq=False)
class Ordering(ABC):
    is_shared: ClassVar[bool]
    kind: type[TraversalOrder]
    indices: np.ndarray
    weights: np.ndarray | None

    @property
    def name(self) -> str:
        return self.kind.__name__

    @property
    def is_sequential(self) -> bool:
        """Whether every epoch is `indices` as they stand."""
        return self.kind is Sequential and self.weights is None

    def digest(self) -> str:
        samples = xxhash.xxh3_64(self.indices.data)
        if self.weights is not None:
            samples.update(self.weights.data)
        return samples.hexdigest()

    def ids(self, dataset: Dataset, epoch: int) -> np.ndarray:
        """The sample at each position: for all ranks if the order is shared, else for this one."""
        if self.weights is not None and len(self.indices) and not self.weights[self.indices].any():
            raise ConfigError("Loader: every sample in indices has a weight of 0, so none can be drawn.")
        return self._ids(dataset, epoch)

    @abstractmethod
    def _ids(self, dataset: Dataset, epoch: int) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class SharedOrdering(Ordering):
    is_shared = True
    kind: type[GlobalOrder]
    seed: int
    repeats: int = 1

    @property
    def name(self) -> str:
        return super().name + (f"(repeats={self.repeats})" if self.repeats > 1 else "")

    def _ids(self, dataset: Dataset, epoch: int) -> np.ndarray:
        return for_all_ranks(self.kind, self.indices, self.weights, dataset.extents, self.seed, epoch, self.repeats)


@dataclass(frozen=True, eq=False)
class OwnOrdering(Ordering):
    is_shared = False
    sample_order: Callable[[int], Sequence[int] | np.ndarray]

    def __post_init__(self) -> None:
        if self.weights is not None and not issubclass(self.kind, GlobalOrder):
            raise ConfigError("Loader: weights needs a built-in order. In an order of your own, draw the ids yourself.")

    def _ids(self, dataset: Dataset, epoch: int) -> np.ndarray:
        return sample_ids(f"the result of {self.name}.sample_order", self.sample_order(epoch), dataset)


def sample_ids(name: str, given: Any, dataset: Dataset) -> np.ndarray:
    """A new int64 array."""
    ids = _as_array(given)
    if ids.ndim != 1 or (len(ids) and (ids.dtype.kind not in "iuf" or (ids.dtype.kind == "f" and (ids % 1).any()))):
        hint = " For a mask, give np.flatnonzero(mask)." if ids.dtype == bool else ""
        raise ConfigError(f"Loader: {name} must be a flat list of sample ids, not {ids.dtype} of {ids.shape}.{hint}")
    if len(ids) and not 0 <= ids.min() <= ids.max() < len(dataset):
        stray = ids.min() if ids.min() < 0 else ids.max()
        raise ConfigError(f"Loader: {name} has {stray}, but {dataset.path} has samples 0 to {len(dataset) - 1}.")
    return ids.astype(np.int64)


def sample_weights(given: Any, dataset: Dataset) -> np.ndarray:
    weights = _as_array(given)
    if weights.shape != (len(dataset),) or weights.dtype.kind not in "biuf":
        raise ConfigError(
            f"Loader: weights is {weights.dtype} of shape {weights.shape}; give one number for each of the "
            f"{len(dataset):,} samples of {dataset.path}, whether or not it is in indices."
        )
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ConfigError("Loader: weights must be finite, at least 0, and not all 0.")
    return weights.astype(np.float64)


def _as_array(given: Any) -> np.ndarray:
    if isinstance(given, torch.Tensor):
        return given.detach().cpu().numpy()
    return np.asarray(list(given) if isinstance(given, Iterable) and not isinstance(given, np.ndarray) else given)
