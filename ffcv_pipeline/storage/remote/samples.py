"""A remote dataset's samples in the disk cache."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..files import File, FileSet
from ..reads import KEEP, PieceReader
from .cache import SLOT, DiskCache, are_intact


class Samples(NamedTuple):
    """Sorted ids, and where each one's bytes belong in a window."""

    ids: np.ndarray
    places: np.ndarray
    sizes: np.ndarray

    def where(self, chosen: np.ndarray | slice) -> "Samples":
        return Samples(self.ids[chosen], self.places[chosen], self.sizes[chosen])

    def views(self, window: np.ndarray) -> list[np.ndarray]:
        return [
            window[start:end]
            for start, end in zip(self.places.tolist(), (self.places + self.sizes).tolist(), strict=True)
        ]


class CachedSamples:
    def __init__(self, files: FileSet, cache: DiskCache) -> None:
        self._files, self._cache = files, cache
        self._paths = [cache.samples_path(key) if (key := _key(part, cache)) else None for part in files.parts]
        self._reader = PieceReader([path or "" for path in self._paths], [-1] * len(self._paths))

    def has(self, ids: np.ndarray) -> np.ndarray:
        return self._slots(ids)["offset"] > 0

    def read(self, samples: Samples, window: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Read those that are there and intact, and return which they were. A disk can go bad between two reads."""
        slots = self._slots(samples.ids)
        is_read = slots["offset"] > 0
        if not is_read.any():
            return is_read
        self._reader.read(self._pieces(samples.where(is_read), slots["offset"][is_read]), KEEP, window, stop)
        if stop[0]:
            return is_read
        found = np.flatnonzero(is_read)  # A piece that could not be read fails its checksums too.
        for number, path, own in self._by_file(samples.ids[found]):
            rows = found[own]
            ids = samples.ids[rows] - self._files.first_ids[number]
            is_read[rows] = are_intact(path, ids, slots[rows], samples.where(rows).views(window))
            if not is_read[rows].all():
                self._cache.clear_slots(path, ids[~is_read[rows]])
        return is_read

    def add(self, samples: Samples, window: np.ndarray) -> None:
        counts, first_ids = self._files.counts, self._files.first_ids
        self._cache.add_samples(
            [
                (path, counts[number], samples.ids[own] - first_ids[number], samples.where(own).views(window))
                for number, path, own in self._by_file(samples.ids)
            ]
        )

    def _slots(self, ids: np.ndarray) -> np.ndarray:
        slots = np.zeros(len(ids), SLOT)
        for number, path, own in self._by_file(ids):
            slots[own] = self._cache.slots(path, ids[own] - self._files.first_ids[number])
        return slots

    def _pieces(self, samples: Samples, offsets: np.ndarray) -> np.ndarray:
        """Samples that are neighbours both in the cache and in the window are read as one."""
        files, sizes = self._files.parts_of(samples.ids), samples.sizes
        follows = (np.diff(files) == 0) & (np.diff(offsets) == sizes[:-1]) & (np.diff(samples.places) == sizes[:-1])
        firsts = np.flatnonzero(np.append(True, ~follows))
        return self._reader.cut(files[firsts], offsets[firsts], np.add.reduceat(sizes, firsts), samples.places[firsts])

    def _by_file(self, ids: np.ndarray) -> Iterator[tuple[int, Path, slice]]:
        numbers = self._files.parts_of(ids)
        for first, last in pairwise([*np.flatnonzero(np.diff(numbers, prepend=-1)).tolist(), len(ids)]):
            if path := self._paths[numbers[first]]:
                yield int(numbers[first]), path, slice(first, last)


def _key(part: File, cache: DiskCache) -> str | None:
    key = part.cache_key() if part.is_remote else None
    if part.is_remote and not key:
        cache.warn(f"does not keep {part.path}, which has no checksums and no version on its server.")
    return key
