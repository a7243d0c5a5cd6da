"""Parsing a dataset file. Nothing in it is trusted: each count is checked before memory is taken for it."""

import os
from collections.abc import Iterator
from itertools import pairwise, starmap

import numpy as np
from numpy.typing import DTypeLike

from ...._utils.machine import translate_resource_errors
from ....errors import DatasetError
from ....format import layout
from ....format.extension import CHECKSUM, TRAILER, Description, checksum, checksum_of_pieces
from ....format.layout import TypeId
from ....storage.files import File
from ....storage.remote.cache import DiskCache
from ....storage.remote.objects import RemoteObject
from ....storage.remote.requests import for_each
from ....storage.remote.urls import CONNECTIONS
from . import allocations
from .extension import Extension

_BYTES_A_READ = 1 << 23
_NEWEST_PLAUSIBLE_VERSION = 32
_VALUES_IN_FINGERPRINT = 64
_BYTES_OF_EACH = 1 << 16
# To tell whether a file whose times have moved is still the same: how much is checked against its checksums, and, where
# it has none, how many spots of what size are remembered on opening.
_VALUES_RECHECKED, _BYTES_RECHECKED = 4096, 64 << 20
_SPOTS, _SPOT_SIZE = 16, 4096
# How much of a remote file is fetched before it is known to be needed: from its start, and of its allocation table.
_EXPECTED_HEAD, _MOST_EXPECTED = 16 << 10, 1 << 30


class Tables(File):
    """An open file and all of it that can be understood without its fields' classes.

    `checksums` has one XXH3-64 for each entry of `allocations`, or is None. `pages` is the range of offsets that values
    may take up. A file with checksums stores its samples in order.
    """

    def __init__(self, path: str | os.PathLike[str], cache: DiskCache | None = None) -> None:
        super().__init__(path, cache)
        self._spots_at_opening: int | None = None
        with translate_resource_errors(f"opening {self.path}"):
            self._read_tables()
            if not self.is_remote:
                self._spots_at_opening = self._spot_checksum()

    def cache_key(self) -> str | None:
        """With checksums it survives a new name, or a new signature in the URL."""
        if self.extension:
            return f"{self.extension.trailer['trailer_checksum']} {self.size}"
        return (key := super().cache_key()) and f"{key} {checksum(self.allocations.table.view(np.uint8).data)}"

    def _read_tables(self) -> None:
        self.origin.expect([(0, min(self.size, _EXPECTED_HEAD))])
        self.header = self._read_header()
        self.num_samples = int(self.header["num_samples"])
        self.page_size = int(self.header["page_size"])
        self._metadata_start = layout.metadata_start(int(self.header["num_fields"]))
        self._table_start = int(self.header["alloc_table_ptr"])
        self._check_extent()
        trailer_start = max(self._table_start - TRAILER.itemsize, 0)
        self.origin.expect([(trailer_start, min(self.size, trailer_start + _MOST_EXPECTED))])
        self.descriptors = self.read(layout.HEADER.itemsize, int(self.header["num_fields"]), layout.DESCRIPTOR)
        self.descriptors.flags.writeable = False

        self.extension = Extension.find(self, self._metadata_start, self._table_start)
        if self.extension:
            self.extension.check("head", "header", [self.header.tobytes(), self.descriptors.tobytes()])
            self.origin.expect(self._other_tables(self.extension, trailer_start))
        self.field_names = self._field_names()
        self.type_ids = self._type_ids()
        pages_end = self.extension.start if self.extension else self._table_start
        self.pages = range(layout.pages_start(self._metadata_start, self.page_size, self.descriptors), pages_end)
        self.allocations = allocations.Allocations(self._read_allocations(), self.num_samples)
        self.checksums = self.extension.read_checksums() if self.extension else None
        self.has_checksums = self.checksums is not None
        self.description = self.extension.read_description() if self.extension else Description()

    def _other_tables(self, extension: Extension, trailer_start: int) -> list[tuple[int, int]]:
        """Where the metadata, the checksums and the description lie."""
        sizes = extension.trailer
        return [
            (self._metadata_start, min(self._metadata_start + self.num_samples * sizes["row_size"], extension.start)),
            (extension.start, extension.start + sizes["num_values"] * CHECKSUM.itemsize),
            (trailer_start - sizes["description_size"], trailer_start),
        ]

    def read(self, offset: int, count: int, dtype: DTypeLike = np.uint8) -> np.ndarray:
        """Never gives bytes that were written after the tables were read, or else their checksums will tell."""
        array = super().read(offset, count, dtype)
        if isinstance(self.origin, RemoteObject):  # The check takes a request.
            must_check = not self.origin.is_opening and self.checksums is None
        else:
            must_check = self._spots_at_opening is not None
        if must_check:
            self.check_unchanged()
        return array

    def read_metadata(self, row_type: np.dtype) -> np.ndarray:
        if self.extension and row_type.itemsize != self.extension.trailer["row_size"]:
            raise DatasetError(
                f"{self.path}: a sample has {self.extension.trailer['row_size']} bytes of metadata, but the fields' "
                f"classes describe {row_type.itemsize}. Give the classes that the file was written with."
            )
        self._check_metadata_fits(row_type.itemsize)
        metadata = self.read(self._metadata_start, self.num_samples, row_type)
        if self.extension:
            self.extension.check("metadata", "metadata", [metadata.view(np.uint8)])
        metadata.flags.writeable = False
        return metadata

    def check_unread_tables(self) -> None:
        """Check the metadata and source names against their checksums, which needs no field's class."""
        if self.extension:
            row_size = self.extension.trailer["row_size"]
            self._check_metadata_fits(row_size)
            self.extension.check("metadata", "metadata", self.pieces(self._metadata_start, self.num_samples * row_size))
            self.extension.check_names()

    def describe_sample(self, sample_id: int) -> str:
        """For messages: "sample 8113 (n02105855/n02105855_2933.JPEG)"."""
        name = self.extension and self.extension.read_name(int(sample_id))
        return f"sample {sample_id} ({name})" if name else f"sample {sample_id}"

    def is_intact(self, sample_id: int, data: np.ndarray | None = None, start: int = 0) -> bool:
        """False if a value fails its checksum. `data` holds the file from offset `start` on. Without it, it is read."""
        if self.checksums is None:
            return True
        first, last = np.searchsorted(self.allocations.sample_ids, (sample_id, sample_id + 1)).tolist()
        for entry, (_, pointer, size) in enumerate(self.allocations.table[first:last].tolist(), first):
            value = self.read(pointer, size) if data is None else data[pointer - start : pointer - start + size]
            if checksum(value.data) != int(self.checksums[entry]):
                return False
        return True

    def runs(self) -> Iterator[range]:
        """Neighbouring entries of the allocation table, to be verified with one read."""
        blocks = self.allocations.pointers // _BYTES_A_READ
        return starmap(range, pairwise([*np.flatnonzero(np.diff(blocks, prepend=-1)).tolist(), len(blocks)]))

    def verify(self, run: range) -> list[tuple[int, str]]:
        """Each damaged sample among these entries, with the rest of the sentence about it."""
        entries = self.allocations.table[run.start : run.stop].tolist()
        start = entries[0][1]
        try:
            data = self.read(start, entries[-1][1] + entries[-1][2] - start).data
        except DatasetError:
            if self.is_remote:  # That says nothing about the samples.
                raise
            if len(run) == 1:
                return [(entries[0][0], "cannot be read from the disk")]
            return [problem for entry in run for problem in self.verify(range(entry, entry + 1))]
        if self.checksums is None:
            return []
        expected = self.checksums[run.start : run.stop].tolist()
        failed = [
            sample_id
            for (sample_id, pointer, size), value in zip(entries, expected, strict=True)
            if checksum(data[pointer - start : pointer - start + size]) != value
        ]
        if failed and self.is_remote:  # The object may have been replaced, or the bytes damaged on their way.
            self.check_unchanged()
            failed = [sample_id for sample_id in failed if not self.is_intact(sample_id)]
        return [(sample_id, "fails its checksum") for sample_id in failed]

    def fingerprint(self, metadata: np.ndarray, files: int = 1) -> str:
        """Stands for every table and value if the file has checksums, else for the tables and a spread of values.

        The spread is shared among the number of `files` in the dataset.
        """
        if self.extension:
            return f"{self.extension.trailer['trailer_checksum']:016x}"
        pieces = self._fingerprinted_pieces(metadata, max(_VALUES_IN_FINGERPRINT // files, 2))
        return f"{checksum_of_pieces(pieces):016x}"

    def _fingerprinted_pieces(self, metadata: np.ndarray, count: int) -> Iterator[object]:
        table = self.allocations.table
        yield from (self.header.tobytes(), self.descriptors.tobytes(), metadata.view(np.uint8), table.view(np.uint8))
        spread = table[:: max(len(table) // count, 1)].tolist()
        values = {pointer: np.empty(min(size, _BYTES_OF_EACH), np.uint8) for _, pointer, size in spread}
        for_each(lambda item: self.read_into(*item), list(values.items()), threads=CONNECTIONS if self.is_remote else 1)
        if not (isinstance(self.origin, RemoteObject) and self.origin.is_opening):
            self.check_unchanged()
        yield from values.values()

    def _has_same_contents(self) -> bool:
        """Exact for a small file with checksums. Otherwise it can miss a patch, but not another dataset."""
        if isinstance(self.origin, RemoteObject):  # An object is replaced as a whole, so its trailer stands for it.
            if not self.extension:
                return False
            trailer = self.origin.fetch(self._table_start - TRAILER.itemsize, self._table_start).view(TRAILER)
            return int(trailer["trailer_checksum"][0]) == self.extension.trailer["trailer_checksum"]
        if self._spot_checksum() != self._spots_at_opening:
            return False
        if self.checksums is None:
            return True
        step = max(len(self.checksums) // _VALUES_RECHECKED, self.size // _BYTES_RECHECKED) + 1
        spread = zip(self.allocations.table[::step].tolist(), self.checksums[::step].tolist(), strict=True)
        return all(checksum(File.read(self, pointer, size).data) == known for (_, pointer, size), known in spread)

    def _spot_checksum(self) -> int:
        """A checksum of the file's start, and of the trailer, which stands for all the rest, or else of some values."""
        spots = [(0, min(_BYTES_OF_EACH, self.size))]
        if self.extension:
            size = min(_SPOT_SIZE, self._table_start)
            spots.append((self._table_start - size, size))
        else:
            spread = self.allocations.table[:: len(self.allocations) // _SPOTS + 1].tolist()
            spots += [(pointer, min(size, _SPOT_SIZE)) for _, pointer, size in spread]
        return checksum_of_pieces(File.read(self, *spot) for spot in spots)

    def _read_header(self) -> np.void:
        if self.size == 0:
            raise self.damaged("the file is empty")
        if self.size < layout.HEADER.itemsize:
            raise self.damaged(f"the file is truncated, or not a dataset: it has only {self.size} bytes")
        header = self.read(0, 1, layout.HEADER)
        header.flags.writeable = False
        version, num_fields, page_size, _, _ = header[0].item()
        if not (0 < version <= _NEWEST_PLAUSIBLE_VERSION and num_fields and layout.is_page_size(page_size)):
            raise DatasetError(
                f"{self.path} is not an FFCV dataset file, or its header is damaged. "
                "Make one with `ffcv-pipeline write` or DatasetWriter."
            )
        if version != layout.VERSION:
            remedy = "Please upgrade ffcv-pipeline." if version > layout.VERSION else "Write it again."
            raise DatasetError(
                f"{self.path} has format version {version}, and this release reads version {layout.VERSION}. {remedy}"
            )
        return header[0]

    def _check_extent(self) -> None:
        if self._table_start == 0:
            raise DatasetError(
                f"{self.path} is unfinished: its writer was stopped or is still at work. Write it again."
            )
        if self._table_start > self.size:
            raise self.damaged(f"the file is truncated: it has {self.size:,} bytes of at least {self._table_start:,}")
        if self.num_samples == 0:
            raise self.damaged("its header counts no samples")
        if self._metadata_start + self.num_samples > self._table_start:
            raise self.damaged(
                f"its header is impossible: {self.num_samples:,} samples of {self.header['num_fields']} fields cannot "
                f"fit in {self._table_start:,} bytes"
            )

    def _field_names(self) -> list[str]:
        names = [name.tobytes().partition(b"\0")[0] for name in self.descriptors["name"]]
        if not all(name.isascii() for name in names) or len(set(names)) < len(names):
            raise self.damaged("its field names are damaged or not distinct")
        return [name.decode() for name in names]

    def _type_ids(self) -> list[TypeId]:
        try:
            return [TypeId(number) for number in self.descriptors["type_id"].tolist()]
        except ValueError as error:
            raise self.damaged(f"a field has an unknown type ({error})") from None

    def _read_allocations(self) -> np.ndarray:
        count, remainder = divmod(self.size - self._table_start, layout.ALLOCATION.itemsize)
        if self.extension:
            expected = self.extension.trailer["num_values"]
        elif TypeId.CUSTOM in self.type_ids:
            expected = count + bool(remainder)
        else:
            expected = self.num_samples * sum(type_id not in layout.SCALAR_TYPES for type_id in self.type_ids)
        if remainder or count != expected:
            raise self.damaged(
                f"the file is {'truncated' if count < expected else 'too long'}, or its header is damaged: the "
                f"allocation table has {self.size - self._table_start:,} bytes where {expected:,} entries are expected"
            )
        table = allocations.read_table(self, self._table_start, count, self.num_samples, self.pages)
        if not self.extension:
            return allocations.sort_table(self, table, self.pages)
        self.extension.check("allocations", "allocation table", [table.view(np.uint8)])
        if not allocations.is_sorted(table) or (table["sample_id"][1:] < table["sample_id"][:-1]).any():
            raise self.damaged("its allocation table is out of order")
        return table

    def _check_metadata_fits(self, row_size: int) -> None:
        limit = int(self.allocations.pointers[0]) if len(self.allocations) else self.pages.stop
        if self._metadata_start + self.num_samples * row_size > limit:
            raise self.damaged(f"its header is impossible: the metadata of {self.num_samples:,} samples does not fit")
