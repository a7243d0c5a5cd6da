"""A dataset's files, mapped side by side as they lie in its address space."""

import ctypes
import errno
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from .._utils.machine import translate_resource_errors
from ..errors import ConfigError, DatasetError, Error
from ..format import Tables
from ..format.local_file import LocalFile
from .bus_errors import Watch
from .local import LocalFiles
from .reads import CACHE, CACHE_IF_MISSING, PAGES_IN_PIECE, mark_cached
from .source import Runs
from .system import MAP_FIXED

_REMEDY = "os_cache=False reads the file without mapping it."

# Python's mmap cannot choose an address, and it keeps a descriptor for each mapping.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64


class MappedFiles(LocalFiles):
    """`data` starts with the first file. Touching it never kills the process, but only `check` vouches for it."""

    def __init__(self, tables: Tables) -> None:
        super().__init__(tables)
        self._offsets = tables.bases - tables.bases[0]
        with _explaining(tables):
            # Read-only, so it is only addresses. When it goes, it takes along the mappings that were put over it.
            room = mmap.mmap(-1, int(self._offsets[-1]) + self._parts[-1].size, mmap.MAP_PRIVATE, mmap.PROT_READ)
        self.data = np.frombuffer(room, np.uint8)
        knows_cache = []
        for part, offset in zip(self._parts, self._offsets.tolist(), strict=True):
            assert isinstance(part.origin, LocalFile)
            part.check_unchanged()
            with _explaining(part), part.origin.descriptor() as descriptor:
                if (
                    _libc.mmap(
                        self.data.ctypes.data + offset,
                        part.size,
                        mmap.PROT_READ,
                        mmap.MAP_SHARED | MAP_FIXED,
                        descriptor,
                        0,
                    )
                    == -1
                ):
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), part.path)
                knows_cache.append(_system_tells_what_is_cached(descriptor, part.size))
        room.madvise(mmap.MADV_RANDOM)  # Else a fault on an evicted page reads up to megabytes of other samples.
        self._knows_cache = all(knows_cache)
        self._watch = Watch(self.data)
        mark_cached.address  # noqa: B018

    def fetch(self, runs: Runs, stop: np.ndarray) -> None:
        """Bring the runs into the page cache by large reads, copying none of what is there already."""
        pieces = self._cut(runs, runs.starts - self._tables.bases[0])
        if self._knows_cache:
            flags = np.empty(PAGES_IN_PIECE, np.uint8)
            mark_cached(self.data.ctypes.data, pieces.ctypes.data, len(pieces), flags.ctypes.data)
            pieces = pieces[pieces["is_done"] == 0]
        self._read(pieces, CACHE if self._knows_cache else CACHE_IF_MISSING, None, stop)

    def check(self, ids: np.ndarray | None) -> None:
        self._watch.arm()
        super().check(ids)
        if (offset := self._watch.lost_byte) is not None:
            number = int(np.searchsorted(self._offsets, offset, "right")) - 1
            self._parts[number].check_unchanged()
            raise DatasetError(
                f"{self._parts[number].path}: byte {offset - self._offsets[number]:,} could not be read, because the "
                "storage failed or the file was cut short for a time. Check the disk or the network, and make the "
                "Loader again."
            )


@contextmanager
def _explaining(tables: Tables) -> Iterator[None]:
    try:
        with translate_resource_errors(f"mapping the {tables.size:,} bytes of {tables.path}", _REMEDY):
            yield
    except OSError as error:
        if isinstance(error, Error) or error.errno != errno.ENODEV:
            raise
        raise ConfigError(f"{tables.path} is on a file system that cannot map files. {_REMEDY}") from error


def _system_tells_what_is_cached(descriptor: int, file_size: int) -> bool:
    """Linux calls every page of a file cached if the user neither owns it nor may write it, and so do some sandboxes.

    A page far past the end of the file, which cannot be cached, shows whether that is so here.
    """
    flag, size = ctypes.c_ubyte(1), ctypes.c_size_t(mmap.PAGESIZE)
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, (file_size >> 30) + 2 << 30)
    if address == -1:
        return False
    _libc.mincore(ctypes.c_void_p(address), size, ctypes.byref(flag))
    _libc.munmap(ctypes.c_void_p(address), size)
    return not flag.value & 1
