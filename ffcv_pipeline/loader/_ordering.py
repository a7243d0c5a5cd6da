"""The `order` argument: built-in orders, which all ranks share, and users' own, which give one rank's samples."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from ..errors import ConfigError
from ..traversal_order import QuasiRandom, Random, Sequential, TraversalOrder
from ..traversal_order.base import GlobalOrder
from ._settings import sample_ids

if TYPE_CHECKING:
    from .loader import Loader


class OrderOption(Enum):
    SEQUENTIAL = auto()
    RANDOM = auto()
    QUASI_RANDOM = auto()


ORDER_TYPE = OrderOption | type[TraversalOrder]
_BUILT_IN: dict[Any, type[TraversalOrder]] = {
    OrderOption.SEQUENTIAL: Sequential,
    OrderOption.RANDOM: Random,
    OrderOption.QUASI_RANDOM: QuasiRandom,
}


class Ordering:
    """`order` is an OrderOption or a class. `adopt` gives it an object instead."""

    def __init__(self, order: Any, arguments: Mapping[str, Any]) -> None:
        self._class = _BUILT_IN[order] if isinstance(order, OrderOption) else order
        if not (isinstance(self._class, type) and issubclass(self._class, TraversalOrder)):
            raise ConfigError(
                f"Loader: order is {order!r}; give OrderOption.SEQUENTIAL, OrderOption.RANDOM, "
                "OrderOption.QUASI_RANDOM or a subclass of TraversalOrder."
            )
        self._arguments = dict(arguments)
        self._instance: TraversalOrder | None = None
        self._is_adopted = False
        self.is_global = self._class.sample_order is GlobalOrder.sample_order
        self.is_random = self._class is Random

    @classmethod
    def adopt(cls, order: TraversalOrder) -> Ordering:
        ordering = cls(type(order), {})
        ordering._instance, ordering._is_adopted = order, True
        return ordering

    @property
    def adopted(self) -> TraversalOrder | None:
        return self._instance if self._is_adopted else None

    def update(self, **changed: Any) -> None:
        """The indices or the seed. A user's class is built again, since it may have derived anything from them."""
        if self._instance is not None and (self.is_global or self._is_adopted):
            vars(self._instance).update(changed)
        else:
            self._instance = None

    def check(self, loader: Loader) -> None:
        if not self.is_global and loader.global_batch_size is not None:
            raise ConfigError("Loader: global_batch_size needs a built-in order, since yours chooses each rank's part.")
        if loader.weights is not None and not issubclass(self._class, GlobalOrder):
            raise ConfigError("Loader: weights needs a built-in order. In an order of your own, draw the ids yourself.")
        self.instance(loader)

    def instance(self, loader: Loader, *, keep: bool = False) -> TraversalOrder:
        """A built-in one is kept only once the user has it, so that the loader is in no reference cycle."""
        order = self._class(loader, **self._arguments) if self._instance is None else self._instance
        if keep or self._class not in _BUILT_IN.values():
            self._instance = order
        return order

    def _indices(self, loader: Loader) -> np.ndarray:
        """FFCV's users change the subset by assigning to the order's own attribute."""
        if self._instance is None or not self.is_global:
            return loader.indices
        return sample_ids("traversal_order.indices", self._instance.indices, loader.reader)

    def length(self, loader: Loader, epoch: int) -> int:
        return len(self._indices(loader) if self.is_global else self.ids(loader, epoch))

    def ids(self, loader: Loader, epoch: int) -> np.ndarray:
        """The sample at each position: for all ranks if `is_global`, else for this one."""
        order, indices = self.instance(loader), self._indices(loader)
        if loader.weights is not None and len(indices) and not loader.weights[indices].any():
            raise ConfigError("Loader: every sample in indices has a weight of 0, so none can be drawn.")
        if self.is_global and isinstance(order, GlobalOrder):
            return sample_ids("indices", order._all_ids(epoch), loader.reader)
        return sample_ids(
            f"the result of {self._class.__name__}.sample_order", order.sample_order(epoch), loader.reader
        )

    def identity(self, loader: Loader) -> dict[str, Any]:
        """What a saved position is meaningless without."""
        samples = xxhash.xxh3_64(self._indices(loader).data)
        if loader.weights is not None:
            samples.update(loader.weights.data)
        return {
            "dataset": loader.reader.fingerprint,
            "order": self._class.__name__,
            "samples": samples.hexdigest(),
            "ranks": None if self.is_global else loader.world_size,
        }
