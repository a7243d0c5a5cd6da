"""A file that takes its final name only when it is complete and on disk."""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import re
import secrets
import shutil
import sys
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from .._utils.limits import shortage
from .._utils.machine import available_memory
from ..errors import WriteError
from .replacing import check_replaceable

_SPOOL_SUFFIX = ".spool"
_NAME_BYTES_KEPT = 200  # File names end at 255 bytes.
_ABANDONED_AFTER_SECONDS = 3600
_WRITEBACK_STEP = 1 << 24
_SYNC_FILE_RANGE_WRITE = 2
_RANGES_KEPT_IN_CACHE = 2


class PartialFile:
    """A context manager. Unless `commit` is reached, the final name keeps what it had.

    Each writer has a temporary file of its own, so two cannot mix. It holds a lock on it, which the system releases
    however the process ends: that tells a running writer's file from a leftover. Forked workers write through `fd`, and
    must close `lock`.
    """

    _MODE = 0o666
    REMEDY_FOR_ROOM = "Free some disk space, or write elsewhere."

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fsdecode(path)
        self._final = Path(os.path.realpath(self.name))  # Through a symbolic link, as open() would write.
        check_replaceable(self.name, trust_name=True)
        self.folder = self._final.parent
        stem = "." + os.fsdecode(os.fsencode(self._final.name)[:_NAME_BYTES_KEPT])
        self._siblings = re.compile(re.escape(stem) + r"\.[0-9a-f]{8}\.partial")
        self._temporary = self.folder / f"{stem}.{secrets.token_hex(4)}.partial"
        self._written_back, self._memory = 0, available_memory()
        self._being_written: deque[tuple[int, int]] = deque()
        self.size = 0  # once it is committed

    def __enter__(self) -> Self:
        with self.reporting():
            self.folder.mkdir(parents=True, exist_ok=True)
            for sibling in self.folder.iterdir():
                if self._siblings.fullmatch(sibling.name):
                    self._clear_leftover(sibling)
            self.lock = os.open(self._temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, self._MODE)
            try:
                self.fd = os.open(self._temporary, os.O_WRONLY)
            except BaseException:
                os.close(self.lock)
                _remove(self._temporary)
                raise
        with contextlib.suppress(OSError):  # Some cluster file systems have no locks.
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return self

    def __exit__(self, *exception: object) -> None:
        _remove(self._temporary)
        for descriptor in (self.fd, self.lock):
            with contextlib.suppress(OSError):  # Either the data was synced, or another error is on its way.
                os.close(descriptor)

    def replaces_a_local_file(self) -> bool:
        return self._final.exists()

    def spool_folder(self) -> Path:
        """A folder for scratch files on the same disk, which goes when this file does."""
        folder = Path(f"{self._temporary}{_SPOOL_SUFFIX}")
        with self.reporting():
            folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    def write(self, offset: int, data: Any) -> int:
        """Write a flat buffer of bytes, and return the offset of its end."""
        view = memoryview(data)
        with self.reporting():
            while len(view):
                count = os.pwrite(self.fd, view, offset)
                view, offset = view[count:], offset + count
        return offset

    def start_writeback(self, end: int) -> None:
        """Write back the bytes before `end`, a large step at a time."""
        end -= end % _WRITEBACK_STEP
        if end > self._written_back:
            self.write_back(self._written_back, end)
            self._written_back = end

    def write_back(self, start: int, end: int) -> None:
        """Have the disk start on these bytes, without waiting for it, so that `commit` has little left.

        A file that fits in memory stays in the page cache for its first epoch. Once it has outgrown that, ranges that
        the disk has had time for are dropped, since reusing their memory is much cheaper than reclaiming other memory.
        """
        if sys.platform != "linux":
            return
        size = end - start
        _libc().sync_file_range(self.fd, ctypes.c_int64(start), ctypes.c_int64(size), _SYNC_FILE_RANGE_WRITE)
        if end > self._memory:
            self._being_written.append((start, size))
        if len(self._being_written) > _RANGES_KEPT_IN_CACHE:
            with contextlib.suppress(OSError):
                os.posix_fadvise(self.fd, *self._being_written.popleft(), os.POSIX_FADV_DONTNEED)

    def commit(self) -> None:
        check_replaceable(self.name, trust_name=True)  # Again, because writing can take hours.
        with self.reporting():
            os.fsync(self.fd)
            self.size = os.fstat(self.fd).st_size
            with contextlib.suppress(OSError):
                shutil.copymode(self._final, self._temporary)
            os.replace(self._temporary, self._final)
        with contextlib.suppress(OSError):  # Not every file system can sync a folder.
            folder = os.open(self.folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Turn the system's errors into ones that name the file that was asked for."""
        try:
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            remedy = self.REMEDY_FOR_ROOM if full else "Choose a place that you can write to."
            raise WriteError(f"Cannot write {self.name}: {error.strerror or error}. {remedy}") from error

    def _clear_leftover(self, leftover: Path) -> None:
        try:
            with leftover.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WriteError(
                f"Another process is writing {self.name}. Wait for it, stop it, or choose another name."
            ) from None
        except OSError:  # No lock can tell, so go by age.
            with contextlib.suppress(OSError):
                if time.time() - leftover.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    _remove(leftover)
        else:
            _remove(leftover)


@contextlib.contextmanager
def translate_resource_errors(name: str) -> Iterator[None]:
    """Blame the limit that was reached, and not the file that happened to be in hand when it was."""
    try:
        yield
    except Exception as error:
        if cause := shortage(error):
            raise WriteError(f"Cannot write {name}: {cause}, or use fewer workers.") from error
        raise


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _remove(temporary: Path) -> None:
    shutil.rmtree(f"{temporary}{_SPOOL_SUFFIX}", ignore_errors=True)
    with contextlib.suppress(OSError):
        temporary.unlink()
