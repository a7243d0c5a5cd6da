"""The workers' job: turning a run of samples into bytes that can go anywhere in the file."""

import io
import pickle
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils.limits import shortage
from ..errors import SampleError
from ..fields.sample import FieldError, current_sample, serialise_sample
from ..format import layout
from ..format.extension import CHECKSUM, checksum
from .schema import Schema

_PLACEHOLDER = np.zeros(1, np.uint8)


@dataclass
class Chunk:
    """Encoded samples. Their stored values lie end to end: `shared` bytes in the slot, then those of `overflow`.

    An empty value takes up one byte, so that no two values share a pointer.
    """

    keys: list[tuple[int, ...]]  # each sample's key for random draws; empty unless there are custom fields
    rows: np.ndarray  # the metadata as bytes, one row a sample, with pointers still 0
    sizes: np.ndarray  # (samples, stored fields)
    checksums: np.ndarray  # likewise
    shared: int
    overflow: bytearray
    custom_values: list[bytes]  # a pickled list for each sample; empty unless there are custom fields
    original_sizes: list[int]  # a height and a width for each sample; empty unless there are boxes

    def pieces(self, slot: np.ndarray | None, start: int, end: int) -> Iterator[memoryview]:
        if slot is not None and start < self.shared:
            yield slot[start : min(end, self.shared)].data
        if end > self.shared:
            yield memoryview(self.overflow)[max(start - self.shared, 0) : end - self.shared]


class ChunkEncoder:
    """Collects one chunk. Values are copied at once, since a dataset may reuse its arrays.

    `slot` is memory shared with the parent. What does not fit there travels through the pipe.
    """

    def __init__(self, schema: Schema, slot: np.ndarray | None) -> None:
        self._schema, self._slot = schema, slot
        self._keys: list[tuple[int, ...]] = []
        self._columns: list[list[Any]] = [[] for _ in schema.portable]
        self._sizes: list[int] = []
        self._checksums: list[int] = []
        self.custom_values: list[bytes] = []
        self._original_sizes: list[int] = []
        self._shared = 0
        self._overflow = bytearray()
        self.count = 0

    @property
    def size(self) -> int:
        return self._shared + len(self._overflow)

    def add(self, sample: Any, key: tuple[int, ...]) -> None:
        """Raises SampleError, and then has added nothing."""
        schema = self._schema
        try:
            values = schema.values_of(sample)
        except ValueError as error:
            raise SampleError(str(error)) from None
        current_sample.set(key)
        try:
            encoded, originals = serialise_sample(schema.portable, values, schema.ties)
        except FieldError as error:
            if shortage(error):  # It is not the sample's fault, so the sample must not be skipped.
                raise
            raise SampleError(f"field {schema.names[error.number]!r}: {error}") from error.__cause__
        for masks, boxes in schema.boxes_of_masks.items():
            (*_, mask_count), (_, _, box_count, *_) = encoded[masks][0], encoded[boxes][0]
            if mask_count != box_count:
                raise SampleError(
                    f"field {schema.names[masks]!r} has {mask_count} masks, but {schema.names[boxes]!r} has "
                    f"{box_count} boxes. Give a mask for each box"
                )
        if schema.custom:
            self.custom_values.append(_pickle_custom(schema, [values[number] for number in schema.custom]))
            self._keys.append(key)
        for column, (row, stored) in zip(self._columns, encoded.values(), strict=True):
            column.append(row)
            if stored is not None:
                self._store(stored)
        if schema.boxes:
            self._original_sizes += originals[schema.ties[schema.boxes[0]]]
        self.count += 1

    def finish(self) -> Chunk:
        schema = self._schema
        rows = np.zeros(self.count, schema.row_type)
        for (number, field), column in zip(schema.portable.items(), self._columns, strict=True):
            rows[layout.member(number)] = np.array(column, field.metadata_type)
        shape = self.count, len(schema.stored)
        return Chunk(
            self._keys,
            rows.view(np.uint8),  # As bytes, because a copy of a struct need not keep its padding zero.
            np.array(self._sizes, np.int64).reshape(shape),
            np.array(self._checksums, CHECKSUM).reshape(shape),
            self._shared,
            self._overflow,
            self.custom_values,
            self._original_sizes,
        )

    def _store(self, stored: np.ndarray) -> None:
        self._sizes.append(len(stored))
        self._checksums.append(checksum(stored.data))
        if not len(stored):
            stored = _PLACEHOLDER
        end = self._shared + len(stored)
        if self._slot is not None and end <= len(self._slot) and not self._overflow:
            self._slot[self._shared : end] = stored
            self._shared = end
        else:
            self._overflow += stored.data


class _ValuePickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and type(value) is torch.Tensor and value.layout == torch.strided:
            # A row of a tensor would take the whole tensor's storage with it.
            return value.detach().clone().__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return NotImplemented


def pickled(value: Any) -> bytes:
    buffer = io.BytesIO()
    _ValuePickler(buffer, 4).dump(value)  # Protocol 5 would keep a read-only array read-only.
    return buffer.getvalue()


def _pickle_custom(schema: Schema, values: list[Any]) -> bytes:
    try:
        return pickled(values)
    except Exception as error:
        names = ", ".join(repr(schema.names[number]) for number in schema.custom)
        raise SampleError(f"the value of a custom field ({names}) must be picklable: {error}") from error
