"""Walking the headers of a tar file, without losing what `tarfile` alone would pass over in silence."""

import os
import tarfile
from typing import Any, NamedTuple

from ..._utils.changes import RemarkCounts
from ...errors import DatasetError
from .. import names
from ..listing import BROKEN_LINK

_END_MARK = 2 * tarfile.BLOCKSIZE
_USUAL_PADDING = _END_MARK + tarfile.RECORDSIZE  # with the padding to a whole record
_LONGEST_PADDING = 1 << 24
_TYPE_FLAG = 156  # its offset in a header
_LONGEST_CHAIN = 40  # of links, as in Linux
_TOO_MANY_ZEROS = (
    "Warning: a download that has stopped leaves zeros in place of members, so compare with the originals these "
    "archives, which have more zeros than tar pads with"
)


class Member(NamedTuple):
    name: str
    offset: int  # in the outermost file
    size: int


def first_names(file: Any, count: int) -> list[str]:
    """Enough to tell what kind of archive it is."""
    found = []
    with tarfile.TarFile(fileobj=file) as archive:
        for entry in archive:
            if not entry.isdir() and not names.is_cluttered_path(os.path.normpath(entry.name)):
                found.append(entry.name)
            if len(found) == count:
                break
    return found


def walk(file: Any, end: float, title: str, notes: RemarkCounts) -> list[Member]:
    """The files and links from the file's position to `end`, without clutter, in stored order. Raises TarError.

    `ignore_zeros` reads on through archives that were joined by `cat`. It also skips damaged headers, so whatever it
    has skipped is checked to be padding.
    """
    start = position = file.tell()
    archives: list[list[tarfile.TarInfo]] = [[]]

    def check_padding(stop: float, shortest: int) -> None:
        file.seek(position)
        padding = file.read(int(max(min(stop - position, _LONGEST_PADDING), 0)))
        if not padding.startswith(bytes(shortest)) or b"ustar" in padding:
            raise tarfile.ReadError(f"it breaks off at byte {position - start:,}")
        if len(padding) == _LONGEST_PADDING or padding[_USUAL_PADDING:].strip(b"\0"):  # Usual padding may hold junk.
            raise tarfile.ReadError(f"it has zeros in place of a member at byte {position - start:,}")
        if len(padding) > _USUAL_PADDING:
            notes.add([_TOO_MANY_ZEROS], f"{title} ({len(padding):,} from byte {position - start:,})")

    class Header(tarfile.TarInfo):
        @classmethod
        def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
            is_over = archive.offset >= min(end, position + _LONGEST_PADDING)
            return None if is_over else super().fromtarfile(archive)

    with tarfile.TarFile(fileobj=file, tarinfo=Header, ignore_zeros=True) as archive:
        for entry in archive:
            if entry.offset > position and not _is_global_header(file, position):
                check_padding(entry.offset, _END_MARK)
                archives.append([])
            archives[-1].append(entry)
            position = archive.offset
    check_padding(end, tarfile.BLOCKSIZE)
    members = [member for entries in archives for member in _with_links_resolved(entries, title)]
    for member in members:
        if names.is_hidden_image(member.name):
            notes.add(["Passed over hidden images"], f"{member.name} in {title}")
    return [member for member in members if not names.is_cluttered_path(member.name)]


def _is_global_header(file: Any, position: int) -> bool:
    """`git archive` writes one, and tarfile does not list it."""
    file.seek(position + _TYPE_FLAG)
    return file.read(1) == tarfile.XGLTYPE


def _with_links_resolved(entries: list[tarfile.TarInfo], title: str) -> list[Member]:
    """A hard link means the latest file of that name before it, if any. Other links mean the last in the archive."""
    by_name: dict[str, tarfile.TarInfo] = {}
    listed = []
    for entry in entries:
        if entry.issparse() and names.is_image(entry.name):
            raise DatasetError(f"{title} holds {entry.name} as a sparse file. Make it again without tar's --sparse.")
        if entry.isreg() or entry.islnk() or entry.issym():
            name = os.path.normpath(entry.name)
            by_name[name] = by_name.get(_target(entry), entry) if entry.islnk() else entry
            listed.append((name, by_name[name]))
    return [Member(name, *_extent(entry, by_name)) for name, entry in listed]


def _extent(entry: tarfile.TarInfo, by_name: dict[str, tarfile.TarInfo]) -> tuple[int, int]:
    for _ in range(_LONGEST_CHAIN):
        if entry.isreg():
            return entry.offset_data, entry.size
        entry = by_name.get(_target(entry), entry)
    return 0, BROKEN_LINK


def _target(link: tarfile.TarInfo) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(link.name) if link.issym() else "", link.linkname))
