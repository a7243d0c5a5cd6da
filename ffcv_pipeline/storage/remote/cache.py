"""The folder that keeps what was fetched, shared by any number of processes on one machine.

Everything lies in one subfolder that only its owner can enter, whose name holds the version of this layout:

    KEY.tables   the ranges that were read to open an object, as a zip of arrays
    KEY.samples  a slot for each sample of an object, then the samples' bytes in the order in which they arrived
    NAME.lease   the entries that a living process uses, which are not evicted. That process holds a lock on it.
    lock         held by whoever changes the folder

Reading takes no lock. Bytes are only ever appended, a slot is written after them, and it holds their checksum. So
neither a kill nor a loss of power can make wrong bytes pass for a sample. The checksum is tagged with the sample's id
and the file's name, so a slot that turns up in the wrong place fails too. Releases before 0.3 wrote no tags.
"""

import contextlib
import errno
import fcntl
import io
import numbers
import os
import shutil
import tempfile
import warnings
import weakref
import zipfile
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import filelock
import numpy as np
import xxhash

from ..._utils.limits import shortage
from ..._utils.machine import translate_resource_errors
from ...errors import ConfigError
from .urls import is_url, restore_url

SLOT = np.dtype([("offset", "<i8"), ("checksum", "<u8")])  # The offset is 0 until the sample is there.
_SUBFOLDER = "ffcv-pipeline-1"
_DISK_FRACTION = 0.8  # The default limit, as a fraction of the space that the disk has for the cache.
_LOCK_TIMEOUT = 30  # Seconds. Its holder may have been suspended.


class DiskCache:
    """A cache that is full or failing warns once and keeps no more. It never stops the loading."""

    def __init__(self, folder: str | os.PathLike[str], limit: int | None = None) -> None:
        if url := folder if is_url(folder) else restore_url(folder):
            raise ConfigError(f"cache_dir is the URL {url}. Give a folder on a local disk.")
        self.folder, self.limit = os.path.abspath(os.path.expanduser(folder)), limit
        if limit is not None and not (isinstance(limit, numbers.Real) and limit >= 1):
            raise ConfigError(f"cache_dir_bytes is {limit!r}. Give a number of bytes, such as 200 * 10**9.")
        self._entries = Path(self.folder, _SUBFOLDER)
        self._leased: set[str] = set()
        self._queued_tables: dict[Path, Sequence[tuple[int, np.ndarray]]] = {}
        self._has_warned = self._is_blocked = False
        try:
            with translate_resource_errors(f"opening {self.folder}"):
                if not _make_private(self._entries):  # Users who share `folder` each get a subfolder.
                    self._entries = Path(self.folder, f"{_SUBFOLDER}-{os.geteuid()}")
                self._take_lease()
        except OSError as error:
            if shortage(error):
                raise
            raise ConfigError(
                f"cache_dir={self.folder!r} cannot be used ({error.strerror or error}). "
                "Give a folder on a local disk that you may write to."
            ) from None

    def load_tables(self, key: str) -> list[tuple[int, np.ndarray]]:
        """What `queue_tables` was given, or nothing."""
        path = self._use(key, "tables")
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.comment not in (path.name.encode(), b""):
                    return []
                # A member's CRC is checked only when it is read to its end, which `np.load` alone need not do.
                return [
                    (int(name.partition("-")[0]), np.load(io.BytesIO(archive.read(name))))
                    for name in archive.namelist()
                ]
        except Exception:  # Missing, or damaged in one of the many ways in which a zip can be.
            return []

    def queue_tables(self, key: str, ranges: Sequence[tuple[int, np.ndarray]]) -> None:
        """They are written by `save_tables`, so that opening many objects lists the folder only once."""
        self._queued_tables[self._use(key, "tables")] = ranges

    def save_tables(self) -> None:
        queued, self._queued_tables = self._queued_tables, {}
        archives = {path: _zip_ranges(queued.pop(path), path.name) for path in list(queued)}
        if not archives:
            return
        with self._warn_on_failure(), self._locked():
            room = self._make_room(sum(map(len, archives.values())))
            for path, content in archives.items():
                if len(content) <= room:
                    with open(path, "wb", opener=_open_private) as file:
                        room -= file.write(content)

    def samples_path(self, key: str) -> Path:
        """Where an object's samples are kept. They are safe from eviction for as long as this cache object lives."""
        return self._use(key, "samples")

    def slots(self, path: Path, ids: np.ndarray) -> np.ndarray:
        """The slots of some samples, whose ids are sorted."""
        slots = np.zeros(int(ids[-1] - ids[0]) + 1, SLOT)
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            os.preadv(file.fileno(), [slots.view(np.uint8).data], int(ids[0]) * SLOT.itemsize)
            slots[(slots["offset"] < 0) | (slots["offset"] >= os.fstat(file.fileno()).st_size)] = 0
        return slots[ids - ids[0]]

    def add_samples(self, additions: Sequence[tuple[Path, int, np.ndarray, list[np.ndarray]]]) -> None:
        """Each addition is a `samples_path`, its object's number of samples, some sorted ids and their bytes."""
        with self._warn_on_failure(), self._locked():
            tables = [0 if path.exists() else count * SLOT.itemsize for path, count, _, _ in additions]
            room = self._make_room(sum(tables) + sum(len(data) for *_, samples in additions for data in samples))
            for table, (path, count, ids, samples) in zip(tables, additions, strict=True):
                ends = table + np.cumsum([len(data) for data in samples])
                if fitting := int(np.searchsorted(ends, room, "right")):
                    room -= self._append(path, count, ids[:fitting], samples[:fitting]) + table

    def clear_slots(self, path: Path, ids: np.ndarray) -> None:
        """Empty the slots of samples that were found damaged."""
        with self._warn_on_failure(), self._locked(), contextlib.suppress(FileNotFoundError), open(path, "r+b") as file:
            _write_slots(file.fileno(), ids, np.zeros(len(ids), SLOT))

    def _append(self, path: Path, count: int, ids: np.ndarray, samples: list[np.ndarray]) -> int:
        """Returns the number of bytes added. Another rank may have brought some of the samples in the meantime."""
        is_new = self.slots(path, ids)["offset"] == 0
        ids, samples = ids[is_new], [data for data, new in zip(samples, is_new, strict=True) if new]
        with open(path, "r+b", opener=_open_private) as file:
            start = file.seek(max(os.fstat(file.fileno()).st_size, count * SLOT.itemsize))
            slots = np.zeros(len(ids), SLOT)
            slots["offset"] = start + np.cumsum([0, *map(len, samples)])[:-1]
            slots["checksum"] = _checksums(samples) ^ _tags(path, ids)
            file.writelines(data.data for data in samples)
            file.flush()
            _write_slots(file.fileno(), ids, slots)
            return file.tell() - start

    def _make_room(self, wanted: int) -> int:
        """Evict what nobody is using, oldest first, until `wanted` bytes fit. Returns how many do.

        Nothing in use is evicted. An epoch reads every sample once, so a cache that kept the most recent ones would
        always have just lost the next.
        """
        entries = [(entry.stat(), entry.name) for entry in os.scandir(self._entries) if _is_entry(entry.name)]
        used = sum(status.st_size for status, _ in entries)
        limit = self.limit or int((used + shutil.disk_usage(self._entries).free) * _DISK_FRACTION)
        if used + wanted > limit:
            leased = self._names_in_use()
            for status, name in sorted(entries, key=lambda entry: entry[0].st_mtime_ns):
                if used + wanted > limit and name not in leased:
                    (self._entries / name).unlink(missing_ok=True)
                    used -= status.st_size
        if used + wanted > limit:
            self.warn(
                f"is full at {limit / 1e9:.3g} GB, so the rest of the data is fetched again in every epoch. "
                "Raise cache_dir_bytes, or use a larger disk."
            )
        return max(limit - used, 0)

    def _use(self, key: str, kind: str) -> Path:
        """The key is hashed, because it may hold a signed URL."""
        path = self._entries / f"{xxhash.xxh3_128_hexdigest(os.fsencode(key))}.{kind}"
        if path.name not in self._leased:
            self._leased.add(path.name)
            with contextlib.suppress(OSError):
                os.write(self._lease, f"{path.name}\n".encode())
                os.utime(path)
        return path

    def _take_lease(self) -> None:
        """It gets its name only once it is locked, or another process could take it for a dead one's."""
        self._make_folder()
        self._names_in_use()
        self._lease, name = tempfile.mkstemp(dir=self._entries)
        weakref.finalize(self, os.close, self._lease).atexit = False
        fcntl.flock(self._lease, fcntl.LOCK_EX)
        os.rename(name, f"{name}.lease")

    def _names_in_use(self) -> set[str]:
        """Also removes the leases that nobody holds any longer."""
        names = set(self._leased)
        for lease in self._entries.glob("*.lease"):
            with contextlib.suppress(FileNotFoundError), open(lease, errors="replace") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    lease.unlink()
                except BlockingIOError:
                    names.update(file.read().split())
        return names

    def _make_folder(self) -> None:
        if not _make_private(self._entries):
            raise PermissionError(errno.EACCES, f"{self._entries.name} belongs to another user")

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """After one time-out, the lock is not waited for again until it has been found free."""
        self._make_folder()  # The user may delete it at any time.
        lock = filelock.FileLock(self._entries / "lock", 0 if self._is_blocked else _LOCK_TIMEOUT, mode=0o600)
        with lock:
            self._is_blocked = False
            yield

    @contextlib.contextmanager
    def _warn_on_failure(self) -> Iterator[None]:
        try:
            yield
        except filelock.Timeout:
            self._is_blocked = True
            self.warn(
                f"has been locked by another process for {_LOCK_TIMEOUT} seconds, so nothing is added to it for now. "
                "If you have suspended a run that uses it, resume or end that run."
            )
        except OSError as error:
            self.warn(f"cannot be written to ({error.strerror or error}), so data is fetched again. Check its disk.")

    def warn(self, problem: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"The cache in {self.folder} {problem}", stacklevel=1)


def are_intact(path: Path, ids: np.ndarray, slots: np.ndarray, samples: list[np.ndarray]) -> np.ndarray:
    """Whether the bytes that were read for each of these slots of `path` are those that were stored."""
    tags = _checksums(samples) ^ slots["checksum"]
    return (tags == _tags(path, ids)) | (tags == 0)


def _checksums(samples: list[np.ndarray]) -> np.ndarray:
    return np.array([xxhash.xxh3_64_intdigest(data.data) for data in samples], np.uint64)


def _tags(path: Path, ids: np.ndarray) -> np.ndarray:
    return ids.astype(np.uint64) + np.uint64(xxhash.xxh3_64_intdigest(path.name.encode()))


def _zip_ranges(ranges: Sequence[tuple[int, np.ndarray]], name: str) -> memoryview:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.comment = name.encode()
        for offset, data in ranges:
            with archive.open(f"{offset}-{len(data)}.npy", "w", force_zip64=True) as member:
                np.save(member, data)
    return content.getbuffer()


def _make_private(folder: Path) -> bool:
    """Make the folder if need be, and close it to other users. Returns False if it is another user's."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.geteuid():  # Some mounts give all that we create another owner, so a new file decides.
        try:
            with tempfile.TemporaryFile(dir=folder) as file:
                if os.fstat(file.fileno()).st_uid != status.st_uid:
                    return False
        except PermissionError:
            return False
    if status.st_mode & 0o077:
        with contextlib.suppress(PermissionError):  # On such a mount, its options set the modes.
            folder.chmod(0o700)
    return True


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


def _is_entry(name: str) -> bool:
    return name.endswith((".tables", ".samples"))


def _write_slots(descriptor: int, ids: np.ndarray, slots: np.ndarray) -> None:
    """One write for each stretch of consecutive ids."""
    for first, last in pairwise([*np.flatnonzero(np.diff(ids, prepend=-2) != 1).tolist(), len(ids)]):
        os.pwrite(descriptor, slots[first:last].tobytes(), int(ids[first]) * SLOT.itemsize)
