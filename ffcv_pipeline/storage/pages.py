"""Large buffers."""

import contextlib
import mmap


def own_pages(size: int) -> mmap.mmap:
    """Zeroed memory that goes back to the system when dropped, which memory from malloc need not."""
    memory = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # Not every kernel is built with them.
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory
