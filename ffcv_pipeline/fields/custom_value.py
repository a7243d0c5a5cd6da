"""Running a custom field's decoder on one sample, outside a loader."""

from typing import Any

import numpy as np
import torch

from ..format import Tables
from ..format.column import Column
from ..pipeline.adapter import metadata_as_stored
from ..pipeline.allocation_query import AllocationQuery
from ..pipeline.state import State
from ..storage.region import Region, memory_read


class CustomDecoder:
    """The decoder's function runs as plain Python, so nothing has to be compiled for it."""

    def __init__(self, column: Column, tables: Tables) -> None:
        decoder = column.field.get_decoder_class()()
        stored = metadata_as_stored(decoder, column)
        self._column, self._is_as_stored = column.metadata if stored is None else stored, stored is not None
        self._tables = tables
        self._starts, self._ends = tables.allocations.extents
        decoder.accept_field(column.field)
        decoder.accept_globals(self._column, memory_read)
        _, self._query = decoder.declare_state_and_memory(State(True, torch.device("cpu"), (), np.dtype("u1")))
        self._function = decoder.generate_code()

    def __call__(self, sample_id: int) -> Any:
        starts, ends = self._starts[sample_id : sample_id + 1], self._ends[sample_id : sample_id + 1]
        start, end, allocations = int(starts[0]), int(ends[0]), self._tables.allocations
        data = self._tables.read(start, end - start)
        self._tables.check_sample(sample_id, data, start)
        own = slice(*np.searchsorted(allocations.pointers, (start, end + 1)))
        pointers, sizes = allocations.pointers[own].copy(), allocations.sizes[own].copy()
        base = int(self._tables.bases[self._tables.parts_of(sample_id)]) if self._is_as_stored else 0
        region = Region(data, starts, ends, np.zeros(1, np.int64), pointers, sizes, base)
        return self._function(np.array([sample_id]), _allocate(self._query), self._column, region)[0]


def _allocate(query: AllocationQuery | tuple[AllocationQuery, ...] | None) -> Any:
    if query is None:
        return None
    if not isinstance(query, AllocationQuery):
        return tuple(map(_allocate, query))
    shape = (1, *map(int, np.ravel(query.shape)))
    if isinstance(query.dtype, torch.dtype):
        return torch.zeros(shape, dtype=query.dtype, device=query.device)
    return np.zeros(shape, query.dtype)
