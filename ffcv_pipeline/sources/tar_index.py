"""Where the members of a tar file lie, so that they can be read in any order without unpacking it."""

import os
import tarfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from .._progress import Progress
from ..errors import DatasetError
from ..writer.pool import Pool
from . import names
from .listing import Extent, SeekableImages

_COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
T = TypeVar("T")


class Member(NamedTuple):
    name: str
    offset: int  # in the outermost file
    size: int


class Archive(NamedTuple):
    """A tar file, or one that is a `member` of the tar file at `path`."""

    path: Path
    member: Member | None = None

    @property
    def name(self) -> str:
        return os.path.basename(self.member.name) if self.member else self.path.name

    def __str__(self) -> str:
        return f"{self.path}/{self.member.name}" if self.member else str(self.path)

    def members(self, most: int | None = None) -> list[Member]:
        """Regular files and links to them, without clutter, in stored order."""
        try:
            with self.path.open("rb", buffering=0) as file:
                start = self.member.offset if self.member else 0
                end = start + self.member.size if self.member else os.fstat(file.fileno()).st_size
                if os.pread(file.fileno(), 8, start).startswith(_COMPRESSED):
                    raise DatasetError(
                        f"{self} is compressed. Decompress it to a plain tar file, which need not be unpacked."
                    )
                file.seek(start)
                with tarfile.TarFile(fileobj=file) as archive:
                    members = _regular_files(archive, most)
                    # tarfile takes a damaged or missing header for the end, where a whole archive has zeros.
                    block = os.pread(file.fileno(), tarfile.BLOCKSIZE, archive.offset)
                    if most is None and (archive.offset >= end or block != bytes(tarfile.BLOCKSIZE)):
                        raise tarfile.ReadError(f"it breaks off at byte {archive.offset - start:,}")
                    return members
        except (tarfile.TarError, KeyError, RecursionError) as error:
            raise DatasetError(f"{self} is truncated or damaged ({error}). Download or copy it again.") from error
        except OSError as error:
            raise names.unreadable(self, error) from error


def _regular_files(archive: tarfile.TarFile, most: int | None) -> list[Member]:
    members: dict[str, Member] = {}
    listed = []
    for entry in archive:
        name = os.path.normpath(entry.name)
        if names.is_cluttered_path(name):
            continue
        if entry.isreg():
            members[name] = Member(name, entry.offset_data, entry.size)
        elif entry.islnk() or entry.issym():
            target = os.path.join(os.path.dirname(name) if entry.issym() else "", entry.linkname)
            # A link that leads nowhere stays as an empty file, to be reported as a bad image.
            members[name] = members.get(os.path.normpath(target), Member(name, 0, 0))._replace(name=name)
        else:
            continue
        listed.append(members[name])
        if len(listed) == most:
            break
    return listed


class Part(NamedTuple):
    """The images of one archive."""

    names: list[str]
    extents: np.ndarray  # (images, 2): offset and size

    @staticmethod
    def of(members: Sequence[Member]) -> "Part":
        extents = np.array([(member.offset, member.size) for member in members], np.int64).reshape(-1, 2)
        return Part([member.name for member in members], extents)


class TarImages(SeekableImages):
    def __init__(self, archives: Sequence[Archive], parts: Sequence[Part], prefixes: Sequence[str]) -> None:
        self._archives, self._prefixes = archives, prefixes
        self._ends = np.cumsum([len(part.names) for part in parts])
        self._offsets, self.sizes = np.concatenate([part.extents for part in parts]).T
        self.names = [prefix + name for prefix, part in zip(prefixes, parts, strict=True) for name in part.names]
        self.modified = max(path.stat().st_mtime_ns for path in {archive.path for archive in archives})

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
