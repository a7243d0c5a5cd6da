"""The folder that keeps what was fetched, shared by any number of processes on one machine.

Everything lies in one subfolder, whose name holds the version of this layout:

    KEY.tables   the ranges that were read to open an object, as a zip of arrays
    KEY.samples  a slot for each sample of an object, then the samples' bytes in the order in which they arrived
    NAME.lease   the entries that a living process uses, which are not evicted. That process holds a lock on it.
    lock         held by whoever changes the folder

Reading takes no lock. Bytes are only ever appended, a slot is written after them, and it holds their checksum. So
neither a kill nor a loss of power can make wrong bytes pass for a sample.
"""

import contextlib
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

SLOT = np.dtype([("offset", "<i8"), ("checksum", "<u8")])  # The offset is 0 until the sample is there.
_SUBFOLDER = "ffcv-pipeline-1"
_DISK_FRACTION = 0.8  # The default limit, as a fraction of the space that the disk has for the cache.
_LOCK_TIMEOUT = 30  # Seconds. Its holder may have been suspended.


class DiskCache:
    """A cache that is full or failing warns once and keeps no more. It never stops the loading."""

    def __init__(self, folder: str | os.PathLike[str], limit: int | None = None) -> None:
        self.folder, self.limit = os.path.abspath(os.path.expanduser(folder)), limit
        if limit is not None and not (isinstance(limit, numbers.Real) and limit >= 1):
            raise ConfigError(f"cache_dir_bytes is {limit!r}. Give a number of bytes, such as 200 * 10**9.")
        self._entries = Path(self.folder, _SUBFOLDER)
        self._leased: set[str] = set()
        self._has_warned = False
        try:
            with translate_resource_errors(f"opening {self.folder}"):
                self._entries.mkdir(parents=True, exist_ok=True)
                self._take_lease()
        except OSError as error:
            if shortage(error):
                raise
            raise ConfigError(
                f"cache_dir={self.folder!r} cannot be used ({error.strerror or error}). "
                "Give a folder on a local disk that you may write to."
            ) from error

    def load_tables(self, key: str) -> list[tuple[int, np.ndarray]]:
        """What `save_tables` was given, or nothing."""
        try:
            with open(self._use(key, "tables"), "rb") as file, np.load(file) as ranges:
                return [(int(name.partition("-")[0]), ranges[name]) for name in ranges.files]
        except Exception:  # Missing, or damaged in one of the many ways in which a zip can be. Its CRCs detect that.
            return []

    def save_tables(self, key: str, ranges: Sequence[tuple[int, np.ndarray]]) -> None:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for offset, data in ranges:
                with archive.open(f"{offset}-{len(data)}.npy", "w", force_zip64=True) as member:
                    np.save(member, data)
        with self._warn_on_failure(), self._locked():
            if self._make_room(content.tell()) >= content.tell():
                self._use(key, "tables").write_bytes(content.getbuffer())

    def samples_path(self, key: str) -> Path:
        """Where an object's samples are kept. They are safe from eviction for as long as this cache object lives."""
        return self._use(key, "samples")

    def slots(self, path: Path, ids: np.ndarray) -> np.ndarray:
        """The slots of some samples, whose ids are sorted."""
        slots = np.zeros(int(ids[-1] - ids[0]) + 1, SLOT)
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            os.preadv(file.fileno(), [slots.view(np.uint8).data], int(ids[0]) * SLOT.itemsize)
        return slots[ids - ids[0]]

    def keep(self, additions: Sequence[tuple[Path, int, np.ndarray, list[np.ndarray]]]) -> None:
        """Each addition is a `samples_path`, its object's number of samples, some sorted ids and their bytes."""
        with self._warn_on_failure(), self._locked():
            tables = [0 if path.exists() else count * SLOT.itemsize for path, count, _, _ in additions]
            room = self._make_room(sum(tables) + sum(len(data) for *_, samples in additions for data in samples))
            for table, (path, count, ids, samples) in zip(tables, additions, strict=True):
                ends = table + np.cumsum([len(data) for data in samples])
                if fitting := int(np.searchsorted(ends, room, "right")):
                    room -= self._append(path, count, ids[:fitting], samples[:fitting]) + table

    def forget(self, path: Path, ids: np.ndarray) -> None:
        """Empty the slots of samples that were found damaged."""
        with self._warn_on_failure(), self._locked(), contextlib.suppress(FileNotFoundError), open(path, "r+b") as file:
            _write_slots(file.fileno(), ids, np.zeros(len(ids), SLOT))

    def _append(self, path: Path, count: int, ids: np.ndarray, samples: list[np.ndarray]) -> int:
        """Returns the number of bytes added. Another rank may have brought some of the samples in the meantime."""
        is_new = self.slots(path, ids)["offset"] == 0
        ids, samples = ids[is_new], [data for data, new in zip(samples, is_new, strict=True) if new]
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
            start = file.seek(max(os.fstat(file.fileno()).st_size, count * SLOT.itemsize))
            slots = np.zeros(len(ids), SLOT)
            slots["offset"] = start + np.cumsum([0, *map(len, samples)])[:-1]
            slots["checksum"] = np.array([xxhash.xxh3_64_intdigest(data.data) for data in samples], np.uint64)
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
        with self._locked():  # Or another process could take it for a dead one's, before it is locked.
            self._names_in_use()
            self._lease, _ = tempfile.mkstemp(".lease", dir=self._entries)
            weakref.finalize(self, os.close, self._lease).atexit = False
            os.fchmod(self._lease, 0o644)
            fcntl.flock(self._lease, fcntl.LOCK_EX)

    def _names_in_use(self) -> set[str]:
        """Also removes the leases that nobody holds any longer."""
        names = set(self._leased)
        for lease in self._entries.glob("*.lease"):
            with open(lease, errors="replace") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    lease.unlink()
                except BlockingIOError:
                    names.update(file.read().split())
        return names

    def _locked(self) -> filelock.BaseFileLock:
        self._entries.mkdir(parents=True, exist_ok=True)  # The user may delete it at any time.
        return filelock.FileLock(self._entries / "lock", _LOCK_TIMEOUT)

    @contextlib.contextmanager
    def _warn_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.warn(f"cannot be written to ({error.strerror or error}), so data is fetched again. Check its disk.")

    def warn(self, problem: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"The cache in {self.folder} {problem}", stacklevel=1)


def _is_entry(name: str) -> bool:
    return name.endswith((".tables", ".samples"))


def _write_slots(descriptor: int, ids: np.ndarray, slots: np.ndarray) -> None:
    """One write for each stretch of consecutive ids."""
    for first, last in pairwise([*np.flatnonzero(np.diff(ids, prepend=-2) != 1).tolist(), len(ids)]):
        os.pwrite(descriptor, slots[first:last].tobytes(), int(ids[first]) * SLOT.itemsize)
