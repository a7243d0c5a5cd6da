"""Where the members of a tar file lie, so that they can be read in any order without unpacking it."""

import contextlib
import math
import os
import tarfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._utils.changes import RemarkCounts
from .._utils.progress import Progress
from ..errors import DatasetError
from ..writer.pool import Pool
from . import gzip_index, names, tar_members
from .listing import Extent, SeekableImages
from .tar_members import Member

_COMPRESSED = (gzip_index.MAGIC, b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_MEMBERS_TO_RECOGNISE = 16
T = TypeVar("T")


class Archive(NamedTuple):
    """A tar file, or one that is a `member` of the tar file at `path`.

    One compressed with gzip is refused, unless the caller gives a list of `points` to keep its index in.
    """

    path: Path
    member: Member | None = None

    @property
    def name(self) -> str:
        return os.path.basename(self.member.name) if self.member else self.path.name

    def __str__(self) -> str:
        return f"{self.path}/{self.member.name}" if self.member else str(self.path)

    def is_gzip(self) -> bool:
        with self.opened([]) as file:
            return isinstance(file, gzip_index.GzipReader)

    def first_names(self) -> list[str]:
        with self.opened([]) as file:
            return tar_members.first_names(file, _MEMBERS_TO_RECOGNISE)

    def members(self, notes: RemarkCounts, points: list[gzip_index.Point] | None = None) -> list[Member]:
        """Regular files and links, without clutter, in stored order."""
        with self.opened(points) as file:
            end = self.member.offset + self.member.size if self.member else math.inf
            return tar_members.walk(file, end, str(self), notes)

    def images(self, points: list[gzip_index.Point] | None = None, *, by_name: bool = False) -> "Part":
        notes, images = RemarkCounts(), []
        for member in self.members(notes, points):
            if names.is_image(member.name):
                images.append(member)
            else:
                notes.add(["Passed over files that are not images"], f"{member.name} in {self.name}")
        for name, count in Counter(member.name for member in images).items():
            if count > 1:
                notes.add(["Kept every copy of images that an archive holds more than once"], f"{name} in {self.name}")
        return Part.of(sorted(images) if by_name else images, notes)

    @contextlib.contextmanager
    def opened(self, points: list[gzip_index.Point] | None) -> Iterator[Any]:
        """The file, at the start of the archive. Errors in reading it become ones that name it."""
        try:
            with self.path.open("rb", buffering=0) as file:
                start = file.seek(self.member.offset if self.member else 0)
                head = os.pread(file.fileno(), 8, start)
                if not head.startswith(_COMPRESSED):
                    yield file
                    return
            if points is None or self.member or not head.startswith(gzip_index.MAGIC):
                raise DatasetError(
                    f"{self} is compressed. Decompress it to a plain tar file, which need not be unpacked."
                )
            with gzip_index.GzipReader(self.path, points) as reader:
                yield reader
        except (tarfile.TarError, KeyError, RecursionError, EOFError, zlib.error) as error:
            remedy = "Download or copy it again."
            if self.path.stat().st_size < tarfile.BLOCKSIZE and self.path.read_bytes().startswith(b"version https:"):
                remedy = "It is only Git LFS's pointer to the file. Run `git lfs pull`."
            raise DatasetError(f"{self} is truncated or damaged ({error}). {remedy}") from error
        except OSError as error:
            raise names.unreadable(self, error) from error


class Part(NamedTuple):
    """The images of one archive."""

    names: list[str]
    extents: np.ndarray  # (images, 2): offset and size
    notes: RemarkCounts

    @staticmethod
    def of(members: Sequence[Member], notes: RemarkCounts) -> "Part":
        extents = np.array([(member.offset, member.size) for member in members], np.int64).reshape(-1, 2)
        return Part([member.name for member in members], extents, notes)


class TarImages(SeekableImages):
    def __init__(self, archives: Sequence[Archive], parts: Sequence[Part], prefixes: Sequence[str]) -> None:
        self._archives, self._prefixes = archives, prefixes
        self._ends = np.cumsum([len(part.names) for part in parts])
        self._offsets, self.sizes = np.concatenate([part.extents for part in parts]).T
        self.names = [prefix + name for prefix, part in zip(prefixes, parts, strict=True) for name in part.names]
        self.modified = max(path.stat().st_mtime_ns for path in {archive.path for archive in archives})
        notes = RemarkCounts()
        for part in parts:
            notes.merge(part.notes)
        self.notes = [*notes.lines()]

    def where(self, index: int) -> str:
        number = self._archive_of(index)
        return f"{self.names[index].removeprefix(self._prefixes[number])} in {self._archives[number]}"

    def extent(self, index: int) -> Extent:
        path = self._archives[self._archive_of(index)].path
        return Extent(str(path), int(self._offsets[index]), int(self.sizes[index]))

    def _archive_of(self, index: int) -> int:
        return int(self._ends.searchsorted(index, side="right"))


def index_each(archives: Sequence[Archive], index: Callable[[Archive], T], workers: int) -> list[T]:
    """In processes, because tarfile needs minutes of Python for the headers of all of ImageNet."""
    results = []
    pool = Pool(min(workers, len(archives)), lambda archive, _: index(archive), lambda archive, _: str(archive))
    with pool, Progress("Listing archives", len(archives)) as progress:
        for _, result in pool.map(archives, window=len(archives)):
            results.append(result)
            progress.advance()
    return results
