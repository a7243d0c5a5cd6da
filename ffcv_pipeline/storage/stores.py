"""The two ways to hold a dataset: mapped, in the system's page cache, or a window at a time in the process.

Both cut an epoch's batches into windows, and read each window in file order on a thread while the one before is used.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from typing import Protocol, TypeVar

import numpy as np

from .._utils.machine import translate_resource_errors
from .buffers import own_pages
from .files import FileSet
from .local import ByteSource, LocalFiles, MappedFiles
from .region import Block, runs_of

_MAPPED_WINDOW = 256 << 20
_SAMPLES_IN_WINDOW = 1 << 18  # Bounds the bookkeeping when samples are tiny.


class _HasIds(Protocol):
    @property
    def ids(self) -> np.ndarray: ...


Batch = TypeVar("Batch", bound=_HasIds)


class Store(ABC):
    _gap: int  # Runs this close are read as one.
    _remedy = ""  # For a lack of memory.

    def __init__(self, files: FileSet, source: ByteSource, window_size: int) -> None:
        self._files, self._source, self._window_size = files, source, window_size

    def check(self, ids: np.ndarray | None = None) -> None:
        """Raise DatasetError if a file has changed, or failed, under what has been read of these samples, or of any.

        Call it when the work on a batch has ended, before handing out the batch or an error that it met. It is cheap.
        """
        self._source.check(ids)

    def stream(self, batches: Iterable[Batch]) -> Generator[tuple[Batch, Block], None, None]:
        """Each batch with a block that holds its samples. Closing the generator ends the reading."""
        stop = np.zeros(1, np.int64)
        windows = self._windows(batches)
        threads: list[threading.Thread] = []

        def start(window: list[Batch]) -> Future[Block]:
            future: Future[Block] = Future()
            if window:
                previous = threads.pop() if threads else None
                arguments = ([batch.ids for batch in window], previous, future, stop)
                threads.append(threading.Thread(target=self._load, args=arguments, name="ffcv-read", daemon=True))
                with translate_resource_errors(f"reading {self._files.path}"):
                    threads[0].start()
            return future

        try:
            window = next(windows, [])
            loading = start(window)
            while window:
                block = loading.result()
                self.check(window[0].ids)
                current, window = window, next(windows, [])
                loading = start(window)
                yield from ((batch, block) for batch in current)
        finally:
            stop[0] = 1
            if threads and threads[0].is_alive() and threads[0] is not threading.current_thread():
                threads[0].join(timeout=2)

    def _windows(self, batches: Iterable[Batch]) -> Iterator[list[Batch]]:
        """Windows start at one batch and double, so that the first batch does not wait for a whole one."""
        return self._growing_windows(batches, 1)

    def _growing_windows(self, batches: Iterable[Batch], most_batches: int) -> Iterator[list[Batch]]:
        """The first has at most `most_batches`, and each later one at most twice as many as the one before."""
        starts, ends = self._files.extents
        window: list[Batch] = []
        size = samples = 0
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
        self, ids: list[np.ndarray], previous: threading.Thread | None, future: Future[Block], stop: np.ndarray
    ) -> None:
        try:
            if previous:
                previous.join()
            with translate_resource_errors(f"reading {self._files.path}", self._remedy):
                future.set_result(self._read(np.concatenate(ids), stop))
        except BaseException as error:
            future.set_exception(error)

    @abstractmethod
    def _read(self, ids: np.ndarray, stop: np.ndarray) -> Block:
        """Runs on the reading thread."""


class MappedStore(Store):
    """Batches wait for their window, because a worker that got ahead of the reading would fetch a page at a time."""

    _gap = 16 << 10

    def __init__(self, files: FileSet) -> None:
        self._mapped = MappedFiles(files)
        super().__init__(files, self._mapped, _MAPPED_WINDOW)
        ends = files.bases + np.array([part.size for part in files.parts])
        self._whole = Block(self._mapped.data, files.bases.copy(), ends, files.bases - files.bases[0])

    def _read(self, ids: np.ndarray, stop: np.ndarray) -> Block:
        self._mapped.fetch(runs_of(self._files.extents, ids, self._gap), stop)
        return self._whole


class ProcessStore(Store):
    """At most three windows are alive: one that batches in flight still use, the current one and the next."""

    _gap = 64
    _remedy = "A lower cache_bytes or batch_size needs less."

    def __init__(self, files: FileSet, capacity: int, source: ByteSource | None = None) -> None:
        super().__init__(files, source or LocalFiles(files), capacity // 3)

    def _read(self, ids: np.ndarray, stop: np.ndarray) -> Block:
        runs = runs_of(self._files.extents, ids, self._gap)
        data = np.frombuffer(own_pages(int(runs.sizes.sum())), np.uint8)
        self._source.read(ids, runs, data, stop)
        data.flags.writeable = False
        return Block(data, *runs, runs.places)
