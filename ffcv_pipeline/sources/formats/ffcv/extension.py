"""Reading the block of checksums, names and settings that `format.extension` lays out."""

import weakref
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from ....errors import DatasetError
from ....format.extension import (
    CHECKED_PART,
    CHECKSUM,
    MAGIC,
    NAME_END,
    TRAILER,
    VERSION,
    Description,
    checksum,
    checksum_of_pieces,
)
from ....storage.files import File

_LONGEST_NAME = 1 << 16


class Extension:
    """The block in an open file. It takes up the bytes from `start` to the allocation table."""

    def __init__(self, file: File, trailer: np.void, floor: int, end: int) -> None:
        self._file = weakref.proxy(file)  # It owns this object, and a cycle would put off its closing.
        self.trailer = {name: int(trailer[name]) for name in TRAILER.names or () if "magic" not in name}
        self._description_start = end - TRAILER.itemsize - self.trailer["description_size"]
        self._names_start = self._description_start - self.trailer["names_size"]
        self._name_ends_start = self._names_start - self.trailer["num_names"] * NAME_END.itemsize
        self.start = self._name_ends_start - self.trailer["num_values"] * CHECKSUM.itemsize
        if self.start < floor:
            raise file.damaged("its block of checksums claims more room than the file has")

    @staticmethod
    def find(file: File, floor: int, end: int) -> "Extension | None":
        """The block that ends at `end` and starts no earlier than `floor`, if there is one."""
        if end - TRAILER.itemsize < floor:
            return None
        trailer = file.read(end - TRAILER.itemsize, 1, TRAILER)[0]
        if MAGIC not in (trailer["first_magic"], trailer["magic"]):
            return None
        if trailer["magic"] == MAGIC and trailer["version"] > VERSION:
            raise DatasetError(
                f"{file.path}: its block of checksums has version {trailer['version']}, and this release reads up to "
                f"{VERSION}. The file is newer, or damaged. Please upgrade ffcv-pipeline."
            )
        intact = trailer["magic"] == MAGIC and trailer["version"] >= 1
        if not intact or checksum(trailer.tobytes()[:CHECKED_PART]) != int(trailer["trailer_checksum"]):
            raise file.damaged("its block of checksums is damaged")
        return Extension(file, trailer, floor, end)

    def check(self, part: str, title: str, pieces: Iterable[Any]) -> None:
        if checksum_of_pieces(pieces) != self.trailer[f"{part}_checksum"]:
            raise self._file.damaged(f"its {title} fails its checksum")

    def read_checksums(self) -> np.ndarray:
        checksums = self._file.read(self.start, self.trailer["num_values"], CHECKSUM)
        self.check("values", "table of checksums", [checksums])
        checksums.flags.writeable = False
        return checksums

    def read_description(self) -> Description:
        extent = self._description_start, self.trailer["description_size"]
        self.check("description", "description", self._file.pieces(*extent))
        try:
            return Description.from_bytes(self._file.read(*extent).tobytes())
        except ValueError as error:
            raise self._file.damaged(f"its description cannot be understood ({error})") from error

    def check_names(self) -> None:
        size = self._description_start - self._name_ends_start
        self.check("names", "table of source names", self._file.pieces(self._name_ends_start, size))

    def read_names(self) -> list[str]:
        self.check_names()
        ends = self._file.read(self._name_ends_start, self.trailer["num_names"], NAME_END).tolist()
        text = self._file.read(self._names_start, self.trailer["names_size"]).tobytes()
        return [text[start:end].decode(errors="replace") for start, end in pairwise([0, *ends])]

    def read_name(self, sample_id: int) -> str | None:
        """Names serve error messages, so a damaged one is no error of its own."""
        if not 0 <= sample_id < self.trailer["num_names"]:
            return None
        first = max(sample_id - 1, 0)
        ends = self._file.read(self._name_ends_start + first * NAME_END.itemsize, sample_id - first + 1, NAME_END)
        start, end = int(ends[0]) if sample_id else 0, int(ends[-1])
        if not start < end <= min(self.trailer["names_size"], start + _LONGEST_NAME):
            return None
        return self._file.read(self._names_start + start, end - start).tobytes().decode(errors="replace")
