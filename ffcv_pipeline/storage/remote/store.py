"""Datasets in object storage: fetching a window's samples, and choosing windows that take few requests."""

import sys
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from ..files import FETCHES_OF_A_BAD_VALUE, FileSet
from ..local import LocalFiles
from ..region import Runs, runs_of
from ..stores import Batch, MappedStore, ProcessStore, Store
from .cache import DiskCache
from .objects import RemoteObject
from .requests import Request, fetch_all, for_each, split_range
from .samples import CachedSamples, Samples

_REQUEST_COST = 512 << 10  # Receiving this much takes about as long as making one more request.
_MOST_WASTE = 1 / 16  # Of the bytes that are wanted, how many more may be fetched to save requests.
# How much more it may cost to fetch an epoch's first window in two parts, and then what remains of it.
_FIRST_SPLIT_TOLERANCE, _LATER_SPLIT_TOLERANCE = 1.5, 1.1


class RemoteFiles:
    """A `ByteSource`. Each sample comes from the disk cache, from its server or, if its file is local, from that."""

    def __init__(self, files: FileSet, cache: DiskCache | None, bytes_in_flight: int) -> None:
        self._files, self._bytes_in_flight = files, bytes_in_flight
        self._local = LocalFiles(files)
        self._cached = CachedSamples(files, cache) if cache else None
        self._is_remote = np.array([part.is_remote for part in files.parts])
        self._has_checksums = np.array([part.has_checksums for part in files.parts])
        self._is_confirmed = ~self._is_remote  # Whether the server has said in this epoch that the file is the same.

    def begin_epoch(self) -> None:
        self._is_confirmed = ~self._is_remote

    def check(self, ids: np.ndarray | None) -> None:
        self._local.check(ids)  # What is remote was checked as it arrived.

    def read(self, ids: np.ndarray, runs: Runs, target: np.ndarray, stop: np.ndarray) -> None:
        starts, ends = self._files.extents
        ids = np.unique(ids[ends[ids] > starts[ids]])
        is_remote = self._is_remote[self._files.parts_of(ids)]
        if not is_remote.all():
            local = runs_of(self._files.extents, ids[~is_remote], 0)
            self._local.read_to(local, runs.place_of(local.starts), target, stop)
        ids = ids[is_remote]
        samples = Samples(ids, runs.place_of(starts[ids]), ends[ids] - starts[ids])
        if self._cached:
            is_read = self._cached.read(samples, target, stop)
            numbers = np.unique(self._files.parts_of(ids[is_read]))
            self._confirm(numbers[~self._is_confirmed[numbers]], stop)
            samples = samples.where(~is_read)
        if len(samples.ids):
            self._fetch_and_check(samples, runs, target, stop)
            if self._cached and not stop[0]:
                self._cached.add(samples, target)

    def cost(self, ids: np.ndarray) -> int:
        """Of reading these samples as one window, in bytes."""
        starts, ends = self._files.extents
        ids = np.unique(ids[(ends[ids] > starts[ids]) & self._is_remote[self._files.parts_of(ids)]])
        if self._cached:
            ids = ids[~self._cached.has(ids)]
        if not len(ids):
            return 0
        ranges = _ranges_to_request(runs_of(self._files.extents, ids, 0))
        return sum(end - start + _REQUEST_COST for start, end in ranges)

    def _fetch_and_check(self, samples: Samples, runs: Runs, target: np.ndarray, stop: np.ndarray) -> None:
        files, wanted = self._files, samples
        numbers = np.unique(files.parts_of(samples.ids))
        for _ in range(FETCHES_OF_A_BAD_VALUE):
            self._fetch(runs_of(files.extents, wanted.ids, 0), runs, target, stop)
            if stop[0]:
                return
            wanted = wanted.where(~self._are_intact(wanted, target))
            if not len(wanted.ids):
                self._confirm(numbers[~self._has_checksums[numbers]], stop)
                return
            self._confirm(np.unique(files.parts_of(wanted.ids)), stop)  # A new object is the likeliest cause.
        raise files.sample_error(int(wanted.ids[0]), "fails its checksum")

    def _fetch(self, wanted: Runs, runs: Runs, target: np.ndarray, stop: np.ndarray) -> None:
        files, places = self._files, runs.place_of(wanted.starts)

        def fetch(start: int, end: int) -> None:
            number = int(np.searchsorted(files.bases, start, "right")) - 1
            part, base = files.parts[number], int(files.bases[number])
            assert isinstance(part.origin, RemoteObject)
            data = part.origin.fetch(start - base, end - base)
            for run in range(np.searchsorted(wanted.ends, start, "right"), np.searchsorted(wanted.starts, end)):
                first, last = max(wanted.starts[run], start), min(wanted.ends[run], end)
                place = places[run] + first - wanted.starts[run]
                target[place : place + last - first] = data[first - start : last - start]

        requests = [Request(end - start, partial(fetch, start, end)) for start, end in _ranges_to_request(wanted)]
        fetch_all(requests, stop, self._bytes_in_flight)

    def _are_intact(self, samples: Samples, target: np.ndarray) -> np.ndarray:
        origins = self._files.extents[0][samples.ids] - samples.places
        pairs = zip(samples.ids.tolist(), origins.tolist(), strict=True)
        return np.array([self._files.is_intact(sample, target, origin) for sample, origin in pairs], bool)

    def _confirm(self, numbers: np.ndarray, stop: np.ndarray) -> None:
        """Raise DatasetError if one of these files has been replaced."""
        for_each(lambda number: self._files.parts[number].check_unchanged(), numbers.tolist(), stop)
        self._is_confirmed[numbers] = not stop[0]


class RemoteStore(ProcessStore):
    """Of `capacity`, three windows take a quarter each. Replies on their way, and their copies, take the rest."""

    _gap = 0

    def __init__(self, files: FileSet, capacity: int, cache: DiskCache | None, batches_ahead: int) -> None:
        self._remote, self._first_batches = RemoteFiles(files, cache, capacity // 8), batches_ahead + 1
        super().__init__(files, capacity * 3 // 4, self._remote)

    def _windows(self, batches: Iterable[Batch]) -> Iterator[list[Batch]]:
        """Small first windows make for an early first batch, but where they take many more requests, for a late one.

        So the first whole window is cut only as far as that costs little, as it does in file order or from the cache.
        """
        self._remote.begin_epoch()
        whole = self._growing_windows(batches, sys.maxsize)
        rest, count, tolerance = next(whole, []), self._first_batches, _FIRST_SPLIT_TOLERANCE
        cost = self._cost(rest) if count < len(rest) else 0
        while count < len(rest):
            costs = (self._cost(rest[:count]), self._cost(rest[count:])) if cost else (0, 0)
            if sum(costs) > tolerance * cost + 2 * _REQUEST_COST:
                break
            yield rest[:count]
            rest, count, cost, tolerance = rest[count:], 2 * count, costs[1], _LATER_SPLIT_TOLERANCE
        if rest:
            yield rest
        yield from whole

    def _cost(self, window: list[Batch]) -> int:
        return self._remote.cost(np.concatenate([batch.ids for batch in window]))


def open_store(
    files: FileSet, os_cache: bool, capacity: int, ahead: int, folder: str | None, limit: int | None
) -> Store:
    """The store that suits the files and a loader's arguments. `folder` and `limit` are those of the disk cache."""
    if not files.is_remote:
        return MappedStore(files) if os_cache else ProcessStore(files, capacity)
    cache = files.cache
    if folder and not (cache and (cache.folder, cache.limit) == (folder, limit)):
        cache = DiskCache(folder, limit)
    return RemoteStore(files, capacity, cache, ahead)


def _ranges_to_request(runs: Runs) -> list[tuple[int, int]]:
    """Runs are joined over the smallest gaps between them, as far as the waste allows, and long ones are cut."""
    gaps = runs.starts[1:] - runs.ends[:-1]
    order = np.argsort(gaps, kind="stable")
    is_joined = np.empty(len(gaps), bool)
    is_joined[order] = (np.cumsum(gaps[order]) <= runs.sizes.sum() * _MOST_WASTE) & (gaps[order] < _REQUEST_COST)
    starts, ends = runs.starts[np.append(True, ~is_joined)], runs.ends[np.append(~is_joined, True)]
    return [
        piece for start, end in zip(starts.tolist(), ends.tolist(), strict=True) for piece in split_range(start, end)
    ]
