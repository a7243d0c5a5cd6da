"""Where a loader stands in its epochs, and the saved form of that."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakMethod

import numpy as np

from ..errors import ConfigError

_VERSION = 1
_DIFFERENCES = {
    "dataset": "another dataset",
    "order": "another order",
    "samples": "other indices or weights",
    "ranks": "another number of ranks, which an order of your own cannot change",
    "buckets": "other buckets, another global batch size or another drop_last, which rearrange an epoch of buckets",
}


@dataclass
class Position:
    """A place in an epoch's order. `identity` says which order: it is `LoaderSpec.identity()`, or None for any."""

    epoch: int = 0
    position: int = 0
    identity: dict[str, Any] | None = None
    skip: int = 0  # Micro-batches to leave out of the first step. It is not saved, since it depends on the ranks.

    def advance(self, position: int | None) -> None:
        """None is the start of the next epoch."""
        if position is None:
            self.epoch, self.position, self.identity = self.epoch + 1, 0, None
        else:
            self.position = position


class Cursor:
    """All of a loader's state that moves as it runs.

    Attributes:
        upcoming: Where the next iterator starts.
        reached: Where the batches handed out end. A running epoch advances it, and a saved state holds it.
        loaded: The position of a loaded state, until a batch is asked for. Frameworks call `iter()` just to test it.
        on_seek: Tells the latest iterator that `seek` has moved its start.
    """

    def __init__(self) -> None:
        self.upcoming = self.reached = Position()
        self.loaded: Position | None = None
        self.on_seek: WeakMethod[Callable[[], None]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return copy.deepcopy(vars(self) | {"on_seek": None})  # A running epoch must not move a copy.

    @property
    def is_in_epoch(self) -> bool:
        return self.reached.identity is not None and self.reached is not self.upcoming

    def next_start(self, identity: dict[str, Any]) -> Position:
        """A position for the next epoch to advance. Give it to `begin` once that epoch has started."""
        if self.upcoming.identity:
            _require_same(self.upcoming.identity, identity, self.upcoming.epoch)
        return Position(self.upcoming.epoch, self.upcoming.position, identity, self.upcoming.skip)

    def begin(self, position: Position) -> None:
        self.reached, self.upcoming = position, Position(position.epoch + 1)

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.upcoming.epoch:
            self.upcoming, self.loaded = Position(epoch), None
        self.reached = self.upcoming

    def seek(self, epoch: int, position: int | None = None, skip: int = 0) -> None:
        """Also moves an iterator that has given no batch. `position` defaults to one loaded for this epoch, or 0."""
        if self.loaded is None or self.loaded.epoch != epoch:
            self.loaded = None
        elif position is not None:
            self.loaded = Position(epoch, position, self.loaded.identity, skip)
        self.upcoming = self.reached = self.loaded or Position(epoch, position or 0, None, skip)
        if restart := self.on_seek and self.on_seek():
            restart()

    def save(self, seed: int, identity: dict[str, Any]) -> dict[str, Any]:
        reached = self.reached
        return {"version": _VERSION, "seed": seed, "epoch": reached.epoch, "position": reached.position, **identity}

    def load(self, state: Any, identity: dict[str, Any]) -> int:
        """Returns the state's seed."""
        if not isinstance(state, Mapping) or not isinstance(state.get("version"), int):
            raise ConfigError("This is not a loader's state. Give what Loader.state_dict() returned.")
        if state["version"] != _VERSION:
            raise ConfigError(
                f"This loader state has version {state['version']}, and this release reads version {_VERSION}. "
                "Please upgrade ffcv-pipeline."
            )
        for key in ("seed", "epoch", "position"):
            if not isinstance(state.get(key), int) or state[key] < 0:
                raise ConfigError(f"This loader state is damaged: {key} is {state.get(key)!r}.")
        # Buckets matter only within an epoch, and may yet be assigned. The epoch's start checks them.
        identity = identity | {"buckets": state.get("buckets")}
        _require_same(state, identity, state["epoch"])
        if identity["buckets"] is None:
            del identity["buckets"]
        start = Position(state["epoch"], state["position"], identity if state["position"] else None)
        self.upcoming = self.reached = self.loaded = start
        return state["seed"]


def _require_same(saved: Mapping[str, Any], identity: dict[str, Any], epoch: int) -> None:
    for key, difference in _DIFFERENCES.items():
        if saved.get(key) != identity.get(key):
            raise ConfigError(
                f"The loader's state was saved with {difference} ({key}: {saved.get(key)!r} then, "
                f"{identity.get(key)!r} now). Build the loader as it was, or go on to the next epoch with "
                f"set_epoch({epoch + 1})."
            )


@dataclass(eq=False)
class Sampler:
    """What training code expects at `loader.sampler`: this rank's ids in the next epoch, and `set_epoch`."""

    ids: Callable[[], np.ndarray]
    set_epoch: Callable[[int], None]

    def __iter__(self) -> Iterator[int]:
        return iter(self.ids().tolist())

    def __len__(self) -> int:
        return len(self.ids())
