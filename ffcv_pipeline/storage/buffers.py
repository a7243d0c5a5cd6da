"""Large blocks of memory, which are reused only when nothing refers to them any more."""

import contextlib
import mmap
import weakref
from collections import deque

import numpy as np

_SMALL = 1 << 17  # Below this, malloc recycles well enough.


def own_pages(size: int) -> mmap.mmap:
    """Zeroed memory that goes back to the system when dropped, which memory from malloc need not."""
    memory = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # Not every kernel is built with them.
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


class Buffers:
    """Fresh pages cost a fault each, so a few blocks of each size are kept for every stage that asks for them."""

    def __init__(self, spares: int) -> None:
        self._spares = spares
        self._free: dict[object, tuple[int, deque[mmap.mmap]]] = {}

    def take(self, user: object, size: int, size_varies: bool = False) -> np.ndarray:
        """`size` bytes with any contents. Every array or tensor made from them keeps them taken.

        With `size_varies`, the blocks of the largest size so far serve for all sizes.
        """
        if size < _SMALL:
            return np.zeros(size, np.uint8)
        known_size, free = self._free.get(user, (0, deque()))
        if known_size < size or (known_size > size and not size_varies):
            known_size, free = size, deque(maxlen=self._spares)
            self._free[user] = size, free
        try:
            block = free.pop()
        except IndexError:
            block = own_pages(known_size)
        array = np.frombuffer(block, np.uint8, size)
        weakref.finalize(array, _give_back, weakref.ref(free), block).atexit = False
        return array

    def clear(self) -> None:
        self._free.clear()


def _give_back(free: "weakref.ref[deque[mmap.mmap]]", block: mmap.mmap) -> None:
    if (blocks := free()) is not None:
        blocks.append(block)
