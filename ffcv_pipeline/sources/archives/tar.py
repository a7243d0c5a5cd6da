"""Where the members of a tar file lie, so that they can be read in any order without unpacking it."""

import contextlib
import math
import os
import re
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._utils.changes import RemarkCounts
from ..._utils.progress import Progress
from ...errors import DatasetError
from .. import names
from ..listing import BROKEN_LINK, Content, Extent, Images, Names, SeekableImages
from ..location import unreadable
from . import gzip_index, shuffle, tar_members
from .tar_members import Member

_COMPRESSED = (gzip_index.MAGIC, b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_MEMBERS_TO_RECOGNISE = 16
_GZIP_READERS = 32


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
        """Empty if the archive is damaged, which is reported when it is listed."""
        with contextlib.suppress(DatasetError), self.opened([]) as file:
            return tar_members.first_names(file, _MEMBERS_TO_RECOGNISE)
        return []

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
                head = file.read(8)
                file.seek(start)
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
            raise unreadable(self, error) from error


class Part(NamedTuple):
    """The images of one archive."""

    names: bytes  # as `Names` holds them
    extents: np.ndarray  # (images, 2): offset and size
    notes: RemarkCounts

    @staticmethod
    def of(members: Sequence[Member], notes: RemarkCounts) -> "Part":
        extents = np.array([(member.offset, member.size) for member in members], np.int64).reshape(-1, 2)
        return Part(Names.pack([member.name for member in members]), extents, notes)


class _Members(Images):
    """Image i is `sizes[i]` bytes at `offsets[i]` of `archives[archive_of(i)]`. Its name starts with that's prefix."""

    def __init__(self, archives: Sequence[Archive], parts: Sequence[Part], prefixes: Sequence[str] = ()) -> None:
        self.archives, self._prefixes = archives, prefixes or [""] * len(parts)
        self.origin = f"{archives[0].path.parent.name}/{archives[0].path.name}"
        self.counts = [len(part.extents) for part in parts]
        self._ends = np.cumsum(self.counts)
        self.offsets, self.sizes = np.concatenate([part.extents for part in parts]).T
        notes, packed = RemarkCounts(), []
        for prefix, part in zip(map(os.fsencode, self._prefixes), parts, strict=True):
            packed.append((prefix + part.names).replace(b"\0", b"\0" + prefix).removesuffix(prefix))
            notes.merge(part.notes)
        self.names, self.notes = Names(b"".join(packed)), [*notes.lines()]

    def where(self, index: int) -> str:
        number = self.archive_of(index)
        return f"{self.names[index].removeprefix(self._prefixes[number])} in {self.archives[number]}"

    def stat(self) -> tuple[np.ndarray, int]:
        return self.sizes, max(path.stat().st_mtime_ns for path in {archive.path for archive in self.archives})

    def extent(self, index: int) -> Extent:
        path = self.archives[self.archive_of(index)].path
        return Extent(str(path), int(self.offsets[index]), int(self.sizes[index]))

    def archive_of(self, index: int) -> int:
        return int(self._ends.searchsorted(index, side="right"))


class TarImages(_Members, SeekableImages):
    """The images of uncompressed archives."""


class CompressedImages(_Members):
    """They can be read only in runs, each from a point of the index, so a shuffle reads several side by side."""

    def __init__(self, archives: list[Archive]) -> None:
        self._points: list[list[gzip_index.Point]] = [[] for _ in archives]  # Those of a plain archive stay empty.
        parts: list[Part] = []
        with Progress("Listing compressed archives", len(archives)) as progress:
            for archive, points in zip(archives, self._points, strict=True):
                parts.append(archive.images(points))
                progress.advance()
        super().__init__(archives, parts)
        starts = []
        for end, part, points in zip(self._ends, parts, self._points, strict=True):
            nearest = np.searchsorted([point.position for point in points], part.extents[:, 0], side="right")
            starts.append(end - len(nearest) + np.flatnonzero(np.diff(nearest, prepend=-1)))
        self._run_starts = np.concatenate(starts)

    def fetch(self, chosen: np.ndarray, rng: np.random.Generator | None) -> Iterator[tuple[int, Content]]:
        return shuffle.mix(shuffle.cut(chosen, self._run_starts), self._read, _GZIP_READERS, rng)

    def probe(self, chosen: np.ndarray, count: int) -> Iterator[tuple[int, Content]]:
        return shuffle.probe(shuffle.cut(chosen, self._run_starts), self._read, count)

    def _read(self, run: np.ndarray) -> Iterator[tuple[int, Content]]:
        number = self.archive_of(run[0])
        with self.archives[number].opened(self._points[number]) as file:
            for index in map(int, run):
                extent = self.extent(index)
                if isinstance(file, gzip_index.GzipReader) and extent.size != BROKEN_LINK:
                    file.seek(extent.offset)
                    yield index, file.read(int(self.sizes[index]))
                else:
                    yield index, extent


def holds_wnid_names(path: Path) -> bool:
    """Whether the images' names end with their class, and there is no KEY.cls."""
    members = Archive(path).first_names()
    has_labels = any(name.lower().endswith(".cls") for name in members)
    return not has_labels and any(names.is_image(name) and names.ENDS_WITH_WNID.fullmatch(name) for name in members)


def look_like_shards(tars: Sequence[Path]) -> bool:
    """Whether each holds samples of any class. Otherwise each is a class."""
    members = [name.lower() for name in Archive(tars[0]).first_names()]
    is_numbered = all(re.search(r"\d$", tar.stem) and not names.is_wnid(tar.stem) for tar in tars)
    is_named_so = all(names.splits_mentioned(tar.stem) or "shard" in tar.stem.lower() for tar in tars)
    sidecars = (".cls", ".txt", ".json") if is_numbered else (".cls",)
    return (is_numbered and is_named_so) or any(name.endswith(sidecars) for name in members)
