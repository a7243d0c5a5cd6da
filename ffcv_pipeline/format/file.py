"""An open dataset file, local or remote, read by position so that threads and forked processes can share it."""

import os
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from .._utils.machine import translate_resource_errors
from ..errors import DatasetError, Error
from ..storage.remote.cache import DiskCache
from ..storage.remote.objects import RemoteObject
from ..storage.remote.urls import is_url
from .local_file import LocalFile

REMEDY = "Copy or write the file again."
_PIECE = 1 << 22


class File:
    """`origin` gives the bytes. `path` is the name for messages, and so has no credentials."""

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
        return DatasetError(f"{self.path}: {problem}. {REMEDY}")

    def read(self, offset: int, count: int, dtype: DTypeLike = np.uint8) -> np.ndarray:
        """A new array of `count` elements."""
        if offset + count * np.dtype(dtype).itemsize > self.size:
            raise self.damaged(f"the file is truncated at {self.size:,} bytes")
        try:
            array = np.empty(count, dtype)
        except MemoryError:
            with translate_resource_errors(
                f"reading {self.path}"
            ):  # Entered only now, since most reads are small and many.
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
