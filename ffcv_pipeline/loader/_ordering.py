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
    def __init__(self, order: Any, arguments: Mapping[str, Any]) -> None:
        self._class = _BUILT_IN[order] if isinstance(order, OrderOption) else order
        if not (isinstance(self._class, type) and issubclass(self._class, TraversalOrder)):
            raise ConfigError(
                f"Loader: order is {order!r}; give OrderOption.SEQUENTIAL, OrderOption.RANDOM, "
                "OrderOption.QUASI_RANDOM or a subclass of TraversalOrder."
            )
        self._arguments = dict(arguments)
        self.is_global = self._class.sample_order is GlobalOrder.sample_order
        self.is_random = self._class is Random
        self.forget()

    def forget(self) -> None:
        """The indices or the seed have changed, and a user's order may have derived anything from them."""
        self._instance: TraversalOrder | None = None
        self._latest: tuple[int, np.ndarray] | None = None

    def check(self, loader: Loader) -> None:
        if not self.is_global and loader.global_batch_size is not None:
            raise ConfigError("Loader: global_batch_size needs a built-in order, since yours chooses each rank's part.")
        if loader.weights is not None and not issubclass(self._class, GlobalOrder):
            raise ConfigError("Loader: weights needs a built-in order. In an order of your own, draw the ids yourself.")
        self.instance(loader)

    def instance(self, loader: Loader) -> TraversalOrder:
        if self._class in _BUILT_IN.values():  # Not kept, so that the loader is in no cycle and is freed at once.
            return self._class(loader)
        if self._instance is None:
            self._instance = self._class(loader, **self._arguments)
        return self._instance

    def length(self, loader: Loader, epoch: int) -> int:
        return len(loader.indices) if self.is_global else len(self._own_ids(loader, epoch))

    def ids(self, loader: Loader, epoch: int) -> np.ndarray:
        """The sample at each position: for all ranks if `is_global`, else for this one."""
        order = self.instance(loader)
        if loader.weights is not None and len(loader.indices) and not loader.weights[loader.indices].any():
            raise ConfigError("Loader: every sample in indices has a weight of 0, so none can be drawn.")
        if self.is_global and isinstance(order, GlobalOrder):
            return sample_ids("indices", order._all_ids(epoch), loader.reader)
        ids, self._latest = self._own_ids(loader, epoch), None
        return ids

    def _own_ids(self, loader: Loader, epoch: int) -> np.ndarray:
        """Asked for once, so that `len()` and the epoch agree even if the order keeps a generator of its own."""
        if self._latest is None or self._latest[0] != epoch:
            ids = self.instance(loader).sample_order(epoch)
            self._latest = epoch, sample_ids(f"the result of {self._class.__name__}.sample_order", ids, loader.reader)
        return self._latest[1]

    def identity(self, loader: Loader) -> dict[str, Any]:
        """What a saved position is meaningless without."""
        samples = xxhash.xxh3_64(loader.indices.data)
        if loader.weights is not None:
            samples.update(loader.weights.data)
        return {
            "dataset": loader.reader.fingerprint,
            "order": self._class.__name__,
            "samples": samples.hexdigest(),
            "ranks": None if self.is_global else loader.world_size,
        }
