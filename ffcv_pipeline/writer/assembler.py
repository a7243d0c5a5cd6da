"""The parent's job: giving each sample its place in the file, in order, and writing the tables."""

import operator
import pickle
from array import array
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..errors import WriteError
from ..fields.sample import Agreement, current_sample
from ..fields.tied import TiedField
from ..format import extension, layout
from ..format.extension import Description, checksum, checksum_of_pieces
from .chunk import Chunk
from .partial_file import PartialFile
from .schema import Schema


class Placement(NamedTuple):
    """The bytes from `start` to `end` of a slot belong at `offset` in the file."""

    offset: int
    start: int
    end: int


class Assembler:
    """Places depend only on the sequence of samples, never on how it was cut into chunks.

    A sample starts a new page if it does not fit in what is left of the current one. One that is larger than a page
    runs on through the following ones. Room is kept for the metadata of `capacity` samples; fewer may come.
    """

    def __init__(self, file: PartialFile, schema: Schema, page_size: int, capacity: int) -> None:
        self._file, self._schema, self._page_size, self._capacity = file, schema, page_size, capacity
        self._metadata_end = layout.metadata_start(len(schema.fields))
        rows_end = self._metadata_end + capacity * schema.row_type.itemsize
        self._cursor = layout.pages_start(rows_end, page_size, schema.descriptors)
        self._metadata_checksum = extension.Checksummer()
        self._allocations = bytearray()
        self._checksums = bytearray()
        self._names = bytearray()
        self._name_ends = array("Q")
        self._original_sizes, self._has_shrunk = array("I"), False
        self._agreements = {n: Agreement(field) for n, field in schema.portable.items() if isinstance(field, TiedField)}
        self.count = 0
        file.write(0, self._head(num_samples=capacity, table_start=0))

    def add(self, chunk: Chunk, slot: np.ndarray | None, describe: Callable[[int], str]) -> list[Placement]:
        """Returns the parts of the slot that are left for a worker to write, before `finish`.

        `describe` names a sample of the chunk, by its place there.
        """
        placements = []
        rows = chunk.rows.copy().view(self._schema.row_type)
        if self.count + len(rows) > self._capacity:
            raise WriteError(f"The source of {self._file.name} grew while it was being read. Write it again.")
        for number, agreement in self._agreements.items():
            if stray := agreement.first_stray(rows[layout.member(number)]):
                name = self._schema.names[number]
                raise WriteError(f"Cannot write {describe(stray[0])}: field {name!r}: {stray[1]}")
        if self._schema.boxes:
            images = rows[layout.member(self._schema.ties[self._schema.boxes[0]])]
            self._original_sizes.extend(chunk.original_sizes)
            self._has_shrunk |= (
                np.column_stack([images["height"], images["width"]]).ravel().tolist() != chunk.original_sizes
            )
        if self._schema.custom:
            self._place_one_by_one(chunk, slot, rows, describe)
        elif chunk.sizes.size:
            placements = self._place_in_runs(chunk, rows)
        self._metadata_end = self._file.write(self._metadata_end, rows.view(np.uint8))
        self._metadata_checksum.update(rows.view(np.uint8).data)
        self.count += len(rows)
        if slot is None or self._schema.custom:
            self._file.start_writeback(self._cursor)
        return placements

    def add_names(self, names: Iterable[str]) -> None:
        """Where the samples came from. Give one for every sample, or none at all."""
        for name in names:
            self._names += name.encode(errors="backslashreplace")
            self._name_ends.append(len(self._names))

    def finish(self, description: Description) -> None:
        if not self.count:
            why = " All were bad. The first is {}: {}.".format(*description.skipped[0]) if description.skipped else ""
            raise WriteError(f"There are no samples to write to {self._file.name}.{why}")
        name_ends = np.asarray(self._name_ends, extension.NAME_END).view(np.uint8)
        text = replace(
            description, original_sizes=self._original_sizes.tolist() if self._has_shrunk else None
        ).to_bytes()
        end = self._cursor if self._allocations else self._metadata_end
        for part in (self._checksums, name_ends, self._names, text):
            end = self._file.write(end, part)
        head = self._head(self.count, table_start=end + extension.TRAILER.itemsize)
        trailer = extension.pack_trailer(
            extension.version_for(self._schema.descriptors, description),
            num_values=len(self._allocations) // layout.ALLOCATION.itemsize,
            row_size=self._schema.row_type.itemsize,
            num_names=len(self._name_ends),
            names_size=len(self._names),
            description_size=len(text),
            head_checksum=checksum(head),
            metadata_checksum=self._metadata_checksum.intdigest(),
            allocations_checksum=checksum(self._allocations),
            values_checksum=checksum(self._checksums),
            names_checksum=checksum_of_pieces([name_ends, self._names]),
            description_checksum=checksum(text),
        )
        self._file.write(self._file.write(end, trailer), self._allocations)
        self._file.write(0, head)
        self._file.commit()

    def _head(self, num_samples: int, table_start: int) -> bytes:
        header = layout.VERSION, len(self._schema.fields), self._page_size, num_samples, table_start
        return np.array(header, layout.HEADER).tobytes() + self._schema.descriptors.tobytes()

    def _room(self) -> int:
        """What is left of the current page: 0 if the cursor stands at the start of one."""
        return -self._cursor % self._page_size

    def _place_in_runs(self, chunk: Chunk, rows: np.ndarray) -> list[Placement]:
        """Neighbours that share a page are written with one call."""
        pointers, bounds = _offsets(chunk)
        placements = []
        first = 0
        while first < len(rows):
            if bounds[first + 1] - bounds[first] > self._room():
                self._cursor += self._room()
            limit = bounds[first] + (self._room() or self._page_size)
            last = max(int(np.searchsorted(bounds, limit, side="right")) - 1, first + 1)
            pointers[first:last] += self._cursor - bounds[first]
            start, end = int(bounds[first]), int(bounds[last])
            if start < (end_in_slot := min(end, chunk.shared)):
                placements.append(Placement(self._cursor, start, end_in_slot))
                self._cursor += end_in_slot - start
            self._append(chunk.pieces(None, start, end))
            first = last
        self._set_pointers(rows, pointers)
        sample_ids = np.arange(self.count, self.count + len(rows))[:, None]
        self._allocations += np.stack(np.broadcast_arrays(sample_ids, pointers, chunk.sizes), axis=-1).tobytes()
        self._checksums += chunk.checksums.tobytes()
        return placements

    def _place_one_by_one(
        self, chunk: Chunk, slot: np.ndarray | None, rows: np.ndarray, describe: Callable[[int], str]
    ) -> None:
        pointers, bounds = _offsets(chunk)
        for place in range(len(rows)):
            start, end = int(bounds[place]), int(bounds[place + 1])
            buffers, finish = self._encode_custom(chunk, place, rows, self._cursor + end - start, describe)
            if 0 < self._room() < finish - self._cursor:  # Only `encode` knows the sizes, so it has to run again.
                self._cursor += self._room()
                buffers, finish = self._encode_custom(chunk, place, rows, self._cursor + end - start, describe)
            pointers[place] += self._cursor - start
            self._append([*chunk.pieces(slot, start, end), *(b.data if len(b) else b"\0" for _, b in buffers)])
            entries = [*zip(pointers[place], chunk.sizes[place], strict=True), *((at, len(b)) for at, b in buffers)]
            self._allocations += np.array([(self.count + place, *e) for e in entries], layout.ALLOCATION).tobytes()
            self._checksums += chunk.checksums[place].tobytes()
            self._checksums += np.array([checksum(b.data) for _, b in buffers], extension.CHECKSUM).tobytes()
        self._set_pointers(rows, pointers)

    def _encode_custom(
        self, chunk: Chunk, place: int, rows: np.ndarray, cursor: int, describe: Callable[[int], str]
    ) -> tuple[list[tuple[int, np.ndarray]], int]:
        """The pointer and the bytes of each value that the sample's custom fields store, and where they end."""
        buffers: list[tuple[int, np.ndarray]] = []

        def malloc(size: int) -> tuple[int, np.ndarray]:
            nonlocal cursor
            buffers.append((cursor, np.zeros(operator.index(size), np.uint8)))
            cursor += max(int(size), 1)
            return buffers[-1]

        token = current_sample.set(chunk.keys[place])
        try:
            values = pickle.loads(chunk.custom_values[place])
            for (number, field), value in zip(self._schema.custom.items(), values, strict=True):
                destination = rows[layout.member(number)][place : place + 1]
                destination[...] = np.zeros_like(destination)
                try:
                    field.encode(destination, value, malloc)
                except Exception as error:
                    problem = f"field {self._schema.names[number]!r}: {type(error).__name__}: {error}"
                    raise WriteError(f"Cannot write {describe(place)}: {problem}") from error
        finally:
            current_sample.reset(token)
        return buffers, cursor

    def _append(self, pieces: Iterable[memoryview | bytes]) -> None:
        for piece in pieces:
            self._cursor = self._file.write(self._cursor, piece)

    def _set_pointers(self, rows: np.ndarray, pointers: np.ndarray) -> None:
        for column, (number, field) in zip(pointers.T, self._schema.stored.items(), strict=True):
            field.pointers(rows[layout.member(number)])[:] = column


def _offsets(chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    """Within the chunk's bytes: where each value starts, and where each sample does, followed by the end."""
    spans = np.maximum(chunk.sizes, 1)
    return spans.cumsum().reshape(spans.shape) - spans, np.append(0, spans.sum(axis=1).cumsum())
