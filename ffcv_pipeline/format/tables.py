"""Parsing a dataset file. Nothing in it is trusted: each count is checked before memory is taken for it."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._utils.machine import translate_resource_errors
from ..errors import DatasetError
from ..storage.remote.cache import DiskCache
from ..storage.remote.objects import RemoteObject
from ..storage.remote.requests import for_each
from ..storage.remote.urls import CONNECTIONS
from . import allocations, layout
from .extension import CHECKSUM, TRAILER, Description, Extension, checksum, checksum_of_pieces
from .file import File
from .layout import TypeId

FETCHES_OF_A_BAD_VALUE = 3  # It may have been damaged on its way from the server.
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

    A dataset is made of `parts`, which start at the addresses `bases` and the samples `first_ids`. A file is its own
    only part. `JoinedTables` has several.
    """

    bases = first_ids = np.zeros(1, np.int64)

    def __init__(self, path: str | os.PathLike[str], cache: DiskCache | None = None) -> None:
        super().__init__(path, cache)
        self._landmarks: int | None = None
        with translate_resource_errors(f"opening {self.path}"):
            self._read_tables()
            if not self.is_remote:
                self._landmarks = self._read_landmarks()

    @property
    def parts(self) -> "Sequence[Tables]":
        return [self]

    def parts_of(self, sample_ids: Any) -> Any:
        """The number of each sample's part."""
        return np.searchsorted(self.first_ids, sample_ids, "right") - 1

    def finish_opening(self) -> None:
        """Call it when all that describes the file has been read. Until then, what is read of a remote one is kept."""
        if isinstance(self.origin, RemoteObject) and self.origin.is_opening:
            if self.origin.has_fetched:
                self.check_unchanged()
            self.origin.opened()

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
        self.pages = range(layout.round_up(self._metadata_start, self.page_size), pages_end)
        self.allocations = allocations.Allocations(self._read_allocations(), self.num_samples)
        self.checksums = self.extension.read_checksums() if self.extension else None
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
        if isinstance(self.origin, RemoteObject):  # Asking takes a request.
            must_ask = not self.origin.is_opening and self.checksums is None
        else:
            must_ask = self._landmarks is not None
        if must_ask:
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

    def source_name(self, sample_id: int) -> str | None:
        return self.extension.read_name(int(sample_id)) if self.extension else None

    def describe_sample(self, sample_id: int) -> str:
        """For messages: "sample 8113 (n02105855/n02105855_2933.JPEG)"."""
        name = self.source_name(sample_id)
        return f"sample {sample_id} ({name})" if name else f"sample {sample_id}"

    def sample_error(self, sample_id: int, problem: str) -> DatasetError:
        """`problem` continues the sentence: "fails its checksum"."""
        return self.damaged(f"{self.describe_sample(sample_id)} {problem}")

    def check_sample(self, sample_id: int, data: np.ndarray | None = None, start: int = 0) -> None:
        """Raise DatasetError if one of the sample's values fails its checksum. Does nothing if the file has none.

        `data` holds the file's bytes from offset `start` on, at least to the sample's end. Without it they are read.
        """
        if not self.is_intact(sample_id, data, start):
            raise self._checksum_error(sample_id)

    def is_intact(self, sample_id: int, data: np.ndarray | None = None, start: int = 0) -> bool:
        """Whether `check_sample` would pass."""
        if self.checksums is None:
            return True
        first, last = np.searchsorted(self.allocations.sample_ids, (int(sample_id), int(sample_id) + 1)).tolist()
        for entry, (_, pointer, size) in enumerate(self.allocations.table[first:last].tolist(), first):
            value = self.read(pointer, size) if data is None else data[pointer - start : pointer - start + size]
            if checksum(value.data) != int(self.checksums[entry]):
                return False
        return True

    def _checksum_error(self, sample_id: int) -> DatasetError:
        if self.is_remote:
            self.check_unchanged()  # A new object under the old name is the likelier cause.
        return self.sample_error(sample_id, "fails its checksum")

    def read_value(self, pointer: int) -> np.ndarray:
        """The stored value that starts at `pointer`, checked if the file has checksums."""
        entry = int(self.allocations.find(np.asarray(pointer)))
        if entry < 0:
            raise self.damaged(f"no value starts at byte {pointer:,}")
        for _ in range(FETCHES_OF_A_BAD_VALUE if self.is_remote else 1):
            value = self.read(int(pointer), int(self.allocations.sizes[entry]))
            if self.checksums is None or checksum(value.data) == int(self.checksums[entry]):
                return value
        raise self._checksum_error(self.allocations.sample_ids[entry])

    def fingerprint(self, metadata: np.ndarray, files: int = 1) -> str:
        """Stands for every table and value if the file has checksums, else for the tables and a spread of values.

        The spread is shared among the number of `files` in the dataset.
        """
        if self.extension:
            return f"{self.extension.trailer['trailer_checksum']:016x}"
        return (
            f"{checksum_of_pieces(self._fingerprinted_pieces(metadata, max(_VALUES_IN_FINGERPRINT // files, 2))):016x}"
        )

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
        if self._read_landmarks() != self._landmarks:
            return False
        if self.checksums is None:
            return True
        step = max(len(self.checksums) // _VALUES_RECHECKED, self.size // _BYTES_RECHECKED) + 1
        spread = zip(self.allocations.table[::step].tolist(), self.checksums[::step].tolist(), strict=True)
        return all(checksum(File.read(self, pointer, size).data) == known for (_, pointer, size), known in spread)

    def _read_landmarks(self) -> int:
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
