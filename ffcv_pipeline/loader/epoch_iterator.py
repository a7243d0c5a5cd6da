"""The iterator that a loader gives, under FFCV's name for it."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np

from .cursor import Cursor
from .engine.epoch import Batches

__all__ = ["EpochIterator"]


class EpochSource(Protocol):
    cursor: Cursor

    def start_epoch(self, order: Sequence[int] | np.ndarray | None = None) -> Batches: ...


class EpochIterator:
    """One epoch of a `loader`. Several threads may share it: each batch goes to one of them.

    Args:
        order: As in FFCV, the sample ids to load on this rank in place of the loader's own. They are cut into batches,
            of which the last may be short. The loader's epoch and position then stay where they are.
    """

    def __init__(self, loader: EpochSource, order: Sequence[int] | np.ndarray | None = None) -> None:
        self._batches = loader.start_epoch(order)
        self.stats = self._batches.stats
        # Until a batch is asked for, the loader's sampler can move this iterator to another epoch.
        self._loader = loader if order is None else None
        self._was_moved, self._beginning = False, threading.Lock()
        if order is None:
            loader.cursor.on_seek = weakref.WeakMethod(self._start_again)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[Any, ...]:
        if self._loader is not None:
            self._begin()
        return next(self._batches)

    def close(self) -> None:
        """Stop the threads and free the memory now, rather than when the iterator is dropped."""
        self._loader = None
        self._batches.close()

    def _start_again(self) -> None:
        """If no batch has been asked for, start from wherever the loader stands when one is."""
        if self._loader is not None:
            self._was_moved = True
            self._batches.close()

    def _begin(self) -> None:
        with self._beginning:
            if (loader := self._loader) is not None:
                if self._was_moved:
                    self._batches = loader.start_epoch()
                    self.stats = self._batches.stats
                self._loader = loader.cursor.loaded = None
