"""The allocation table: where each stored value lies, and whose it is."""

from functools import cached_property

import numpy as np

from ....format.layout import ALLOCATION
from ....storage.files import File

_BLOCK = 1 << 15  # Entries checked at a time: they stay in cache, and a false table is found before much is read.


class Allocations:
    """Entries sorted by pointer. No two overlap or share a pointer, and all lie inside the pages.

    `table` has FFCV's unsigned columns. `sample_ids`, `pointers` and `sizes` are strided int64 views of them.
    """

    def __init__(self, table: np.ndarray, num_samples: int) -> None:
        table.flags.writeable = False
        self.table = table
        self.sample_ids, self.pointers, self.sizes = _columns(table)
        self._num_samples = num_samples

    def __len__(self) -> int:
        return len(self.table)

    def find(self, pointers: np.ndarray) -> np.ndarray:
        """The entry that starts at each pointer, or -1."""
        pointers = np.asarray(pointers).astype(np.int64, copy=False)
        if not len(self):
            return np.full(pointers.shape, -1)
        entries = np.minimum(np.searchsorted(self.pointers, pointers), len(self) - 1)
        return np.where(self.pointers[entries] == pointers, entries, -1)

    def sizes_of(self, pointers: np.ndarray) -> np.ndarray:
        """The size of the value at each pointer, or -1 where none starts."""
        return self._sizes_at(self.find(pointers))

    def sizes_for_batch(self, pointers: np.ndarray, sample_ids: np.ndarray) -> np.ndarray:
        """As `sizes_of` for one field of some samples, with no search if the file is stored in sample order.

        At ImageNet's size, the search costs as much as all the rest of a batch's Python.
        """
        if step := len(self) // self._num_samples:
            entries = sample_ids * step + int(self.pointers.searchsorted(np.int64(pointers[0]))) % step
            if (self.table["ptr"][entries] == pointers).all():
                return self.sizes[entries]
        return self.sizes_of(pointers)

    def owned_sizes(self, column: np.ndarray) -> np.ndarray:
        """As `sizes_of` for one pointer a sample, but -1 also where the value is another sample's."""
        entries = self._as_stride(column) or self.find(column)
        sizes = self.sizes[entries] if isinstance(entries, slice) else self._sizes_at(entries)
        if not len(self):
            return sizes
        return np.where(self.sample_ids[entries] == np.arange(len(column)), sizes, -1)

    @cached_property
    def extents(self) -> tuple[np.ndarray, np.ndarray]:
        """For each sample, where its first value starts and its last one ends. Both are 0 if it stores nothing."""
        starts = np.full(self._num_samples, np.iinfo(np.int64).max)
        ends = np.zeros(self._num_samples, np.int64)
        for first in range(0, len(self), _BLOCK):
            sample_ids, pointers, sizes = _columns(self.table[first : first + _BLOCK])
            np.minimum.at(starts, sample_ids, pointers)
            np.maximum.at(ends, sample_ids, pointers + sizes)
        return np.minimum(starts, ends, out=starts), ends

    def _sizes_at(self, entries: np.ndarray) -> np.ndarray:
        return np.where(entries >= 0, self.sizes[entries], -1) if len(self) else entries

    def _as_stride(self, pointers: np.ndarray) -> slice | None:
        """In a file stored in sample order, a field's values are every so many entries of the table."""
        step, remainder = divmod(len(self), self._num_samples)
        if pointers.shape != (self._num_samples,) or remainder or not step:
            return None
        stride = slice(max(int(self.find(pointers[:1])[0]), 0), None, step)
        return stride if np.array_equal(self.table["ptr"][stride], pointers) else None


def read_table(file: File, offset: int, count: int, num_samples: int, pages: range) -> np.ndarray:
    """The entries as they are stored, each checked to lie inside `pages`."""
    _check_entries(file, file.read(offset, min(count, _BLOCK), ALLOCATION), num_samples, pages)
    table = np.empty(count, ALLOCATION)
    for first in range(0, count, _BLOCK):
        block = table[first : first + _BLOCK]
        file.read_into(offset + first * ALLOCATION.itemsize, block.view(np.uint8))
        _check_entries(file, block, num_samples, pages)
    return table


def is_sorted(table: np.ndarray) -> bool:
    """Whether each entry starts after the one before it, and not inside it."""
    for first in range(0, len(table), _BLOCK):
        _, pointers, sizes = _columns(table[first : first + _BLOCK + 1])
        if (np.diff(pointers) < np.maximum(sizes[:-1], 1)).any():
            return False
    return True


def sort_table(file: File, table: np.ndarray, pages: range) -> np.ndarray:
    """Put a table of FFCV's, which lists one worker's values after another's, in order."""
    empty = table["size"] == 0
    if empty.any():
        # FFCV gives an empty value the pointer of the next one, or one from before the pages.
        kept = ~empty
        pointers, places = np.unique(table["ptr"][empty], return_index=True)
        alone = (pointers >= pages.start) & ~np.isin(pointers, table["ptr"][kept])
        kept[np.flatnonzero(empty)[places[alone]]] = True
        table = table[kept]
    if not is_sorted(table):
        table = table.take(np.argsort(table["ptr"], kind="stable"))
        if not is_sorted(table):
            raise file.damaged("two values in its allocation table overlap")
    return table


def _columns(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return table["sample_id"].view(np.int64), table["ptr"].view(np.int64), table["size"].view(np.int64)


def _check_entries(file: File, table: np.ndarray, num_samples: int, pages: range) -> None:
    sample_ids, pointers, sizes = table["sample_id"], table["ptr"], table["size"]
    if len(table) and int(sample_ids.max()) >= num_samples:
        raise file.damaged(f"its allocation table names sample {sample_ids.max()} of only {num_samples:,}")
    outside = (np.maximum(pointers, sizes) > pages.stop) | (pointers + sizes > pages.stop)  # The sum alone can wrap.
    outside |= (pointers < pages.start) & (sizes > 0)
    if outside.any():
        raise file.damaged(f"its allocation table puts sample {sample_ids[outside.argmax()]} outside the pages")
