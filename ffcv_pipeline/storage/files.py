"""Open files, local or remote, read by position so that threads and forked processes can share them."""

import contextlib
import os
import stat
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._utils.machine import translate_resource_errors
from ..errors import DatasetError, Error
from .remote.cache import DiskCache
from .remote.objects import RemoteObject
from .remote.urls import is_url

_FLAGS = os.O_RDONLY | os.O_NONBLOCK  # Opening a named pipe would otherwise wait.
FETCHES_OF_A_BAD_VALUE = 3  # It may have been damaged on its way from the server.
_PIECE = 1 << 22
_ALIGNMENT = 1 << 16  # Of a file's base, so that it can be mapped there whatever the system's page size.


class LocalFile:
    """`fd` stays with the file that was opened, even if its name is given to another, and closes with this object.

    After `release`, `fd` is -1 and the file is found by `absolute_path` each time. Methods raise OSError.
    """

    def __init__(self, name: str) -> None:
        self.name, self.absolute_path = name, os.path.abspath(name)
        with translate_resource_errors(f"opening {name}"):
            self.fd = os.open(name, _FLAGS)
        self._close = weakref.finalize(self, os.close, self.fd)
        self._close.atexit = False  # Loader threads may read until the very end.
        status = os.fstat(self.fd)
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            pattern = f", or a pattern such as '{os.path.join(name, '*.ffcv')}'" if kind == "a folder" else ""
            raise DatasetError(f"{name} is {kind}. Give a dataset file, such as `ffcv-pipeline write` makes{pattern}.")
        os.set_blocking(self.fd, True)
        self.size, self.version = status.st_size, _version(status)

    def release(self) -> None:
        """Give up the descriptor, of which a dataset of many files could not keep one for each."""
        if not os.path.samestat(os.fstat(self.fd), os.stat(self.absolute_path)):
            self.absolute_path = os.path.realpath(self.name)  # `link/..` is not where its spelling suggests.
        self.fd = -1
        self._close()

    def status(self) -> tuple[int, object]:
        """The size now, and something that moves whenever the contents may have."""
        status = os.stat(self.fd if self.fd >= 0 else self.absolute_path)
        return status.st_size, _version(status)

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Local reads are cheap enough to make one by one."""

    def descriptor(self) -> contextlib.AbstractContextManager[int]:
        if self.fd >= 0:
            return contextlib.nullcontext(self.fd)
        return _opened(self.absolute_path)

    def read_into(self, offset: int, buffer: np.ndarray) -> None:
        """Raises EOFError if the file ends too soon."""
        with self.descriptor() as descriptor:
            done = 0
            while done < len(buffer):
                if not (count := os.preadv(descriptor, [buffer[done:].data], offset + done)):
                    raise EOFError
                done += count


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    with translate_resource_errors(f"opening {path}"):
        descriptor = os.open(path, _FLAGS)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _version(status: os.stat_result) -> object:
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns


class File:
    """`origin` gives the bytes. `path` is the name for messages, and so has no credentials."""

    has_checksums = False

    def __init__(self, path: str | os.PathLike[str], cache: DiskCache | None = None) -> None:
        name = os.fsdecode(path)
        self.origin = RemoteObject(name, cache) if is_url(name) else LocalFile(name)
        self.path, self.size = self.origin.name, self.origin.size
        self._version: object = self.origin.version

    @property
    def fd(self) -> int:
        """The descriptor that is kept open, or -1."""
        return self.origin.fd if isinstance(self.origin, LocalFile) else -1

    @property
    def is_remote(self) -> bool:
        return isinstance(self.origin, RemoteObject)

    def cache_key(self) -> str | None:
        """Identifies a remote file's contents in the disk cache. None if nothing would tell that they have changed."""
        assert isinstance(self.origin, RemoteObject)
        return f"{self.origin.url} {self.origin.version} {self.size}" if self.origin.version else None

    def finish_opening(self) -> None:
        """Call it when all that describes the file has been read. Until then, what is read of a remote one is kept."""
        if isinstance(self.origin, RemoteObject) and self.origin.is_opening:
            if self.origin.has_fetched:
                self.check_unchanged()
            self.origin.opened()

    def check_unchanged(self) -> None:
        """Raise DatasetError if reading would now give other bytes. As a rule this costs one `stat` or request.

        The times alone do not tell: `touch`, `chmod` and a new file under the old name all move them.
        """
        try:
            size, version = self.origin.status()
        except Error:
            raise
        except OSError as error:
            raise DatasetError(
                f"{self.path} can no longer be read ({error.strerror}). Check its storage, and open it again."
            ) from error
        if size == self.size and (version == self._version or self._has_same_contents()):
            self._version = version
            return
        change = "truncated or overwritten" if size < self.size else "overwritten"
        if self.fd < 0:
            change = "replaced" if self.is_remote else f"replaced or {change}"
            remedy = "While a dataset is in use, give new data a new name."
        else:
            remedy = "To replace a file that is in use, copy to another name and rename that over it."
        raise DatasetError(f"{self.path} has been {change} since it was opened. Open it again. {remedy}")

    def _has_same_contents(self) -> bool:
        """Asked when the times have moved. A subclass that knows what the file held can say yes."""
        return False

    def damaged(self, problem: str) -> DatasetError:
        return DatasetError(f"{self.path}: {problem}. Copy or write the file again.")

    def read(self, offset: int, count: int, dtype: DTypeLike = np.uint8) -> np.ndarray:
        """A new array of `count` elements."""
        if offset + count * np.dtype(dtype).itemsize > self.size:
            raise self.damaged(f"the file is truncated at {self.size:,} bytes")
        try:
            array = np.empty(count, dtype)
        except MemoryError:
            with translate_resource_errors(f"reading {self.path}"):  # Only now, since most reads are small.
                raise
        self.read_into(offset, array.reshape(-1).view(np.uint8))
        return array

    def read_into(self, offset: int, buffer: np.ndarray) -> None:
        try:
            self.origin.read_into(offset, buffer)
        except Error:
            raise
        except EOFError:
            raise self.damaged("the file has been truncated since it was opened") from None
        except OSError as error:
            raise self.damaged(f"byte {offset:,} cannot be read ({error.strerror})") from error

    def pieces(self, offset: int, size: int) -> Iterator[np.ndarray]:
        """A range of any length, in bounded memory."""
        for start in range(offset, offset + size, _PIECE):
            yield self.read(start, min(_PIECE, offset + size - start))


class FileSet:
    """Files that hold `counts` samples each, as one address space: an address is a file's base plus an offset in it.

    With several files, even the first base lies beyond the end of the largest. So an offset that is mistaken for an
    address fails, where it would otherwise have found a value of the first file.
    """

    def __init__(self, path: str, parts: Sequence[File], counts: Sequence[int], cache: DiskCache | None) -> None:
        self.path, self.parts, self.counts, self.cache = path, parts, counts, cache
        rooms = np.array([part.size // _ALIGNMENT + 1 for part in parts]) * _ALIGNMENT
        self.bases = np.cumsum(rooms) - rooms + (rooms.max() if len(parts) > 1 else 0)
        self.first_ids = np.cumsum([0, *counts[:-1]])
        self.size, self.num_samples = sum(part.size for part in parts), sum(counts)
        self.is_remote = any(part.is_remote for part in parts)

    @property
    def extents(self) -> tuple[np.ndarray, np.ndarray]:
        """For each sample, the addresses at which its bytes start and end. Both are 0 if it has none."""
        raise NotImplementedError

    def sample_error(self, sample_id: int, problem: str) -> DatasetError:
        """`problem` continues a sentence about the sample: "fails its checksum"."""
        raise NotImplementedError

    def is_intact(self, sample_id: int, data: np.ndarray, start: int) -> bool:
        """False if the sample fails a checksum. `data` holds the bytes from the address `start` to the sample's end."""
        return True

    def parts_of(self, sample_ids: Any) -> Any:
        """The number of each sample's file."""
        return np.searchsorted(self.first_ids, sample_ids, "right") - 1

    def read(self, address: int, size: int) -> np.ndarray:
        number = max(int(np.searchsorted(self.bases, address, "right")) - 1, 0)
        return self.parts[number].read(address - int(self.bases[number]), size) if size else np.empty(0, np.uint8)
