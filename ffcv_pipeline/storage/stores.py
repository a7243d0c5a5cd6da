"""The two ways to hold a file: mapped, in the system's page cache, or a window at a time in the process.

Both cut an epoch's batches into windows, and read each window in file order on a thread while the one before is used.
"""

import mmap
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np

from ..format import Tables
from .pages import own_pages
from .reads import read_runs
from .region import Region

_MAPPED_WINDOW = 256 << 20
_SAMPLES_IN_WINDOW = 1 << 18  # Bounds the bookkeeping when samples are tiny.


class _HasIds(Protocol):
    @property
    def ids(self) -> np.ndarray: ...


_Batch = TypeVar("_Batch", bound=_HasIds)


class Store(ABC):
    _gap: int  # Runs this close are read as one.

    def __init__(self, tables: Tables, window_size: int) -> None:
        self._tables, self._window_size = tables, window_size

    @cached_property
    def extents(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each sample's values start and end."""
        return self._tables.allocations.sample_extents()

    def stream(self, batches: Iterable[_Batch]) -> Generator[tuple[_Batch, Region], None, None]:
        """Each batch with a region that holds its samples. Closing the generator ends the reading."""
        read_runs.address  # noqa: B018  Compiled here, where an error or Ctrl-C reaches the caller.
        stop = np.zeros(1, np.int64)
        windows = self._windows(batches)
        threads: list[threading.Thread] = []

        def start(window: list[_Batch]) -> Future[Region]:
            future: Future[Region] = Future()
            if window:
                previous = threads.pop() if threads else None
                arguments = ([batch.ids for batch in window], previous, future, stop)
                threads.append(threading.Thread(target=self._load, args=arguments, name="ffcv-read", daemon=True))
                threads[0].start()
            return future

        try:
            window = next(windows, [])
            loading = start(window)
            while window:
                region = self._wait(loading)
                current, window = window, next(windows, [])
                loading = start(window)
                yield from ((batch, region) for batch in current)
        finally:
            stop[0] = 1
            if threads and threads[0].is_alive() and threads[0] is not threading.current_thread():
                threads[0].join(timeout=2)

    def _windows(self, batches: Iterable[_Batch]) -> Iterator[list[_Batch]]:
        """Windows start at one batch and double, so that the first batch does not wait for a whole one."""
        starts, ends = self.extents
        window: list[_Batch] = []
        size = samples = 0
        most_batches = 1
        for batch in batches:
            needed = int((ends[batch.ids] - starts[batch.ids]).sum())
            is_full = len(window) == most_batches or size + needed > self._window_size or samples > _SAMPLES_IN_WINDOW
            if window and is_full:
                yield window
                window, size, samples, most_batches = [], 0, 0, 2 * len(window)
            window.append(batch)
            size, samples = size + needed, samples + len(batch.ids)
        if window:
            yield window

    def _load(
        self, ids: list[np.ndarray], previous: threading.Thread | None, future: Future[Region], stop: np.ndarray
    ) -> None:
        try:
            if previous:
                previous.join()
            future.set_result(self._read(*self._runs(np.concatenate(ids)), stop))
        except BaseException as error:
            future.set_exception(error)

    def _runs(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts, ends = (column[ids] for column in self.extents)
        order = np.argsort(starts)
        starts, ends = starts[order], np.maximum.accumulate(ends[order])
        breaks = np.flatnonzero(starts[1:] > ends[:-1] + self._gap)
        return starts[np.append(0, breaks + 1)], ends[np.append(breaks, -1)]

    def _read_runs(self, starts: np.ndarray, ends: np.ndarray, target: int, stop: np.ndarray) -> int:
        return read_runs(self._tables.fd, starts.ctypes.data, ends.ctypes.data, len(ends), target, stop.ctypes.data)

    def _region(self, data: np.ndarray, starts: np.ndarray, ends: np.ndarray, offsets: np.ndarray) -> Region:
        data.flags.writeable = False
        return Region(data, starts, ends, offsets, self._tables.allocations.pointers, self._tables.allocations.sizes)

    @abstractmethod
    def _read(self, starts: np.ndarray, ends: np.ndarray, stop: np.ndarray) -> Region:
        """Runs on the reading thread."""

    @abstractmethod
    def _wait(self, loading: Future[Region]) -> Region: ...


class MappedStore(Store):
    _gap = 16 << 10

    def __init__(self, tables: Tables) -> None:
        super().__init__(tables, _MAPPED_WINDOW)
        self._check_size()
        mapping = mmap.mmap(tables.fd, tables.size, access=mmap.ACCESS_READ)
        mapping.madvise(mmap.MADV_RANDOM)  # Else a fault reads up to megabytes of other samples.
        zero = np.zeros(1, np.int64)
        self._whole = self._region(np.frombuffer(mapping, np.uint8), zero, zero + tables.size, zero)

    def _read(self, starts: np.ndarray, ends: np.ndarray, stop: np.ndarray) -> Region:
        self._read_runs(starts, ends, 0, stop)
        return self._whole

    def _wait(self, loading: Future[Region]) -> Region:
        self._check_size()
        return self._whole  # A page that has not arrived yet stops only the worker that touches it.

    def _check_size(self) -> None:
        """Touching a mapped page that the file has lost would kill the process."""
        if os.fstat(self._tables.fd).st_size < self._tables.size:
            raise self._tables.damaged("the file has been cut short since it was opened")


class ProcessStore(Store):
    """At most three windows are alive: one that batches in flight still use, the current one and the next."""

    _gap = 64

    def __init__(self, tables: Tables, capacity: int) -> None:
        super().__init__(tables, capacity // 3)
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(tables.fd, 0, 0, os.POSIX_FADV_RANDOM)

    def _read(self, starts: np.ndarray, ends: np.ndarray, stop: np.ndarray) -> Region:
        sizes = ends - starts
        offsets = np.cumsum(sizes) - sizes
        data = np.frombuffer(own_pages(int(sizes.sum())), np.uint8)
        completed = self._read_runs(starts, ends, data.ctypes.data, stop)
        for run in range(completed, len(starts)):  # In Python, a failure comes with its reason.
            if not stop[0]:
                self._tables.read_into(int(starts[run]), data[offsets[run] : offsets[run] + sizes[run]])
        return self._region(data, starts, ends, offsets)

    def _wait(self, loading: Future[Region]) -> Region:
        return loading.result()
