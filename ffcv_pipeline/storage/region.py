"""Stored bytes in memory: ranges of a dataset's addresses, and a batch that has been read but not decoded."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import DatasetError


class Block(NamedTuple):
    """Run i of addresses, from `starts[i]` to `ends[i]`, lies at `offsets[i]` in `data`. Runs are sorted and apart."""

    data: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    offsets: np.ndarray


class Region(NamedTuple):
    """A `Block`, with the sorted addresses of values and their sizes. A user's decoder gets it as `storage_state`.

    In a dataset of several files, a custom field's pointers are offsets in the file at `base`.
    """

    data: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    offsets: np.ndarray
    value_pointers: np.ndarray
    value_sizes: np.ndarray
    base: int = 0

    def locate(self, pointers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The offset in `data` of each value, or -1 if it is not wholly here. An empty value is everywhere."""
        runs = np.searchsorted(self.starts, pointers, "right") - 1
        is_here = (runs >= 0) & (sizes > 0) & (sizes <= self.ends[runs] - pointers)
        return np.where(is_here, pointers - self.starts[runs] + self.offsets[runs], np.where(sizes == 0, 0, -1))


def memory_read(pointer: int, region: Region) -> np.ndarray:
    """The stored value that starts at `pointer`, as read-only bytes. Users' decoders get it compiled."""
    start = np.int64(pointer) + region.base
    value = np.searchsorted(region.value_pointers, start)
    if value == len(region.value_pointers) or region.value_pointers[value] != start:
        raise ValueError("memory_read: no stored value starts at that pointer. Pass one that malloc returned.")
    size, run = region.value_sizes[value], np.searchsorted(region.starts, start, side="right") - 1
    if size == 0:
        return region.data[:0]
    if run < 0 or start + size > region.ends[run]:
        raise ValueError("memory_read: with os_cache=False, a decoder can read only the samples of its batch.")
    offset = region.offsets[run] + start - region.starts[run]
    return region.data[offset : offset + size]


class BadSample(DatasetError):
    """One sample is at fault, and not the dataset or the machine, so another may take its place."""

    def __init__(self, message: str, sample_id: int = -1, problem: str = "") -> None:
        super().__init__(message)
        self.sample_id, self.problem = sample_id, problem


class ChangedSample(DatasetError):
    """A sample no longer has the size that was cached for it. It is not damaged, so `skip_bad` does not replace it."""

    def __init__(self, message: str, sample_id: int = -1) -> None:
        super().__init__(message)
        self.sample_id = sample_id


class EncodedBatch(NamedTuple):
    """What a dataset gives for some samples.

    Attributes:
        region: The block of bytes, with the place in it of each range of addresses.
        rows: By field name, the samples' metadata. Its pointers are addresses.
        value_sizes: Given one field's pointers and their samples' ids, the size of each value, or -1 if there is none.
        sample_error: Makes the error about a sample, from its id and the rest of the sentence.
        failures: The errors about samples that could not be read. Their rows are meaningless.
        read_late: Reads the value at a pointer, if the region has it with a size of 0 because it did not fit.
    """

    region: Region
    rows: Mapping[str, np.ndarray]
    value_sizes: Callable[[np.ndarray, np.ndarray], np.ndarray]
    sample_error: Callable[[int, str], DatasetError]
    failures: Sequence[BadSample] = ()
    read_late: Callable[[int], np.ndarray] | None = None

    def value(self, pointer: int) -> np.ndarray:
        """A copy of the value that starts at `pointer`."""
        value = memory_read(pointer, self.region)
        return self.read_late(int(pointer)) if self.read_late and not len(value) else value.copy()

    def complete_region(self) -> Region:
        """With the values too that were left to `read_late`, since a user's decoder cannot ask for them."""
        pointers = self.region.value_pointers
        if not self.read_late or self.region.value_sizes.all():
            return self.region
        values = list(map(self.value, pointers.tolist()))
        data, sizes = np.concatenate(values), np.array(list(map(len, values)))
        data.flags.writeable = False
        return Region(data, pointers, pointers + sizes, np.cumsum(sizes) - sizes, pointers, sizes)


class Runs(NamedTuple):
    """Ranges of addresses, sorted and apart, as two int64 arrays. Each lies within one file."""

    starts: np.ndarray
    ends: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return self.ends - self.starts

    @property
    def places(self) -> np.ndarray:
        """Where each run starts when they are put end to end."""
        return np.cumsum(self.sizes) - self.sizes

    def place_of(self, addresses: np.ndarray) -> np.ndarray:
        """The same for addresses inside the runs."""
        runs = np.searchsorted(self.starts, addresses, "right") - 1
        return addresses - self.starts[runs] + self.places[runs]


def runs_of(extents: tuple[np.ndarray, np.ndarray], ids: np.ndarray, gap: int) -> Runs:
    """The runs that hold some samples, of which there is at least one. Those no more than `gap` apart are merged.

    No run leads from one file into the next as long as `gap` is below the least page size, at which values begin.
    """
    starts, ends = (column[ids] for column in extents)
    order = np.argsort(starts)
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    breaks = np.flatnonzero(starts[1:] > ends[:-1] + gap)
    return Runs(starts[np.append(0, breaks + 1)], ends[np.append(breaks, -1)])
