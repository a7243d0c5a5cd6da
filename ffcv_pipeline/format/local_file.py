"""The bytes of a file on this machine."""

import contextlib
import os
import stat
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

from .._utils.machine import translate_resource_errors
from ..errors import DatasetError

_FLAGS = os.O_RDONLY | os.O_NONBLOCK  # Opening a named pipe would otherwise wait.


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
        if stat.S_ISDIR(status.st_mode):
            raise DatasetError(
                f"{name} is a folder. Give a dataset file, such as `ffcv-pipeline write` makes, or a pattern such as "
                f"'{os.path.join(name, '*.ffcv')}'."
            )
        if not stat.S_ISREG(status.st_mode):
            raise DatasetError(
                f"{name} is a pipe or a device. Give a dataset file, such as `ffcv-pipeline write` makes."
            )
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
