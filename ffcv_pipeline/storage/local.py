"""Where a store's bytes come from, and the two ways to read local files: by position, or through a mapping."""

import ctypes
import errno
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from .._utils.machine import translate_resource_errors
from ..errors import ConfigError, DatasetError, Error
from .bus_errors import Watch
from .files import File, FileSet, LocalFile
from .reads import CACHE, CACHE_IF_MISSING, KEEP, PAGES_IN_PIECE, PieceReader, mark_cached
from .region import Runs
from .system import MAP_FIXED


class ByteSource(Protocol):
    """Reads a dataset's bytes. Several threads may use one at the same time."""

    def read(self, ids: np.ndarray, runs: Runs, target: np.ndarray, stop: np.ndarray) -> None:
        """Put the samples into the bytes of `target`, which stands for their runs end to end, or raise DatasetError.

        Once the one int64 in `stop` is set, the bytes are no longer wanted, and it returns as soon as it can.
        """

    def check(self, ids: np.ndarray | None) -> None:
        """Raise DatasetError unless all that was given of these samples, or of any, is what was there on opening."""


class LocalFiles:
    """It leaves a dataset's remote files alone, and must not be asked for their bytes."""

    def __init__(self, files: FileSet) -> None:
        self._files, self._parts = files, files.parts
        self._is_local = np.array([not part.is_remote for part in self._parts])
        paths = [part.origin.absolute_path if isinstance(part.origin, LocalFile) else "" for part in self._parts]
        self._reader = PieceReader(paths, [part.fd for part in self._parts])
        if self._parts[0].fd >= 0 and hasattr(os, "posix_fadvise"):
            # The reads are exact, so what the system would add to them is waste.
            os.posix_fadvise(self._parts[0].fd, 0, 0, os.POSIX_FADV_RANDOM)

    def read(self, ids: np.ndarray, runs: Runs, target: np.ndarray, stop: np.ndarray) -> None:
        self.read_to(runs, runs.places, target, stop)

    def read_to(self, runs: Runs, places: np.ndarray, target: np.ndarray, stop: np.ndarray) -> None:
        self._read(self._cut(runs, places), KEEP, target, stop)

    def check(self, ids: np.ndarray | None) -> None:
        is_wanted = self._is_local
        if ids is not None and len(self._parts) > 1:
            is_wanted = is_wanted & (np.bincount(self._files.parts_of(ids), minlength=len(self._parts)) > 0)
        for number in np.flatnonzero(is_wanted).tolist():
            self._parts[number].check_unchanged()

    def _cut(self, runs: Runs, places: np.ndarray) -> np.ndarray:
        files = np.searchsorted(self._files.bases, runs.starts, "right") - 1
        return self._reader.cut(files, runs.starts - self._files.bases[files], runs.sizes, places)

    def _read(self, pieces: np.ndarray, mode: int, target: np.ndarray | None, stop: np.ndarray) -> None:
        for piece in self._reader.read(pieces, mode, target, stop):
            if stop[0]:
                return
            part, size = self._parts[self._reader.file_of(piece)], piece["end"] - piece["start"]
            room = np.empty(size, np.uint8) if target is None else target[piece["place"] :][:size]
            try:
                part.read_into(int(piece["start"]), room)  # In Python, a failure comes with its reason.
            except Exception:
                part.check_unchanged()  # A file that has changed explains a failure best.
                raise


_REMEDY = "os_cache=False reads the file without mapping it."

# Python's mmap cannot choose an address, and it keeps a descriptor for each mapping.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64


class MappedFiles(LocalFiles):
    """`data` starts with the first file. Touching it never kills the process, but only `check` vouches for it."""

    def __init__(self, files: FileSet) -> None:
        super().__init__(files)
        self._offsets = files.bases - files.bases[0]
        with _mapping_errors(files):
            # Read-only, so it is only addresses. When it goes, it takes along the mappings that were put over it.
            room = mmap.mmap(-1, int(self._offsets[-1]) + self._parts[-1].size, mmap.MAP_PRIVATE, mmap.PROT_READ)
        self.data = np.frombuffer(room, np.uint8)
        has_mincore = []
        for part, offset in zip(self._parts, self._offsets.tolist(), strict=True):
            assert isinstance(part.origin, LocalFile)
            part.check_unchanged()
            with _mapping_errors(part), part.origin.descriptor() as descriptor:
                address, flags = self.data.ctypes.data + offset, mmap.MAP_SHARED | MAP_FIXED
                if _libc.mmap(address, part.size, mmap.PROT_READ, flags, descriptor, 0) == -1:
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), part.path)
                has_mincore.append(_system_tells_what_is_cached(descriptor, part.size))
        room.madvise(mmap.MADV_RANDOM)  # Else a fault on an evicted page reads up to megabytes of other samples.
        self._has_mincore = all(has_mincore)
        self._watch = Watch(self.data)
        mark_cached.address  # noqa: B018

    def fetch(self, runs: Runs, stop: np.ndarray) -> None:
        """Bring the runs into the page cache by large reads, copying none of what is there already."""
        pieces = self._cut(runs, runs.starts - self._files.bases[0])
        if self._has_mincore:
            flags = np.empty(PAGES_IN_PIECE, np.uint8)
            mark_cached(self.data.ctypes.data, pieces.ctypes.data, len(pieces), flags.ctypes.data)
            pieces = pieces[pieces["is_done"] == 0]
        self._read(pieces, CACHE if self._has_mincore else CACHE_IF_MISSING, None, stop)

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
def _mapping_errors(files: File | FileSet) -> Iterator[None]:
    try:
        with translate_resource_errors(f"mapping the {files.size:,} bytes of {files.path}", _REMEDY):
            yield
    except OSError as error:
        if isinstance(error, Error) or error.errno != errno.ENODEV:
            raise
        raise ConfigError(f"{files.path} is on a file system that cannot map files. {_REMEDY}") from error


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
