"""Memory for batches, which is reused only when nothing refers to it any more."""

import mmap
import weakref
from collections import deque

import numpy as np

from ...cuda import SideStreams
from ...sources.dataset import ReadOptions
from ...storage.region import own_pages
from ..spec import LoaderSpec

_SMALL = 1 << 17  # Below this, malloc recycles well enough.


class Buffers:
    """Fresh pages cost a fault each, so a few blocks of each size are kept for every stage that asks for them."""

    def __init__(self, spares: int) -> None:
        self._spares = spares
        self._free: dict[object, tuple[int, deque[mmap.mmap]]] = {}

    def take(self, user: object, size: int) -> np.ndarray:
        """`size` bytes with any contents. Every array or tensor made from them keeps them taken."""
        if size < _SMALL:
            return np.zeros(size, np.uint8)
        known_size, free = self._free.get(user, (0, deque()))
        if known_size != size:
            free = deque(maxlen=self._spares)
            self._free[user] = size, free
        try:
            block = free.pop()
        except IndexError:
            block = own_pages(size)
        array = np.frombuffer(block, np.uint8)
        weakref.finalize(array, _give_back, weakref.ref(free), block).atexit = False
        return array

    def clear(self) -> None:
        self._free.clear()


def _give_back(free: "weakref.ref[deque[mmap.mmap]]", block: mmap.mmap) -> None:
    if (blocks := free()) is not None:
        blocks.append(block)


class Resources:
    def __init__(self, spec: LoaderSpec) -> None:
        options = ReadOptions(spec.os_cache, spec.cache_bytes, spec.batches_ahead, spec.cache_dir, spec.cache_dir_bytes)
        self.prefetcher = spec.dataset.prefetcher(options)
        self.buffers = Buffers(spec.batches_ahead + 2)
        self.streams = SideStreams()
