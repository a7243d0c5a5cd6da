"""Walking the headers of a tar file, without losing what `tarfile` alone would pass over in silence."""

import os
import tarfile
from typing import Any, NamedTuple

from .._utils.changes import RemarkCounts
from ..errors import DatasetError
from . import names
from .listing import DANGLING

_END_MARK = 2 * tarfile.BLOCKSIZE
_USUAL_ZEROS = _END_MARK + tarfile.RECORDSIZE  # with the padding to a whole record
_BYTES_A_READ = 1 << 20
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

    It goes on past the mark that ends an archive, because archives may have been joined by `cat`.
    """
    start, members = file.tell(), []
    while True:
        with tarfile.TarFile(fileobj=file) as archive:
            members += _with_links_resolved(archive.getmembers(), title)
            mark = archive.offset
        # tarfile takes a damaged or missing header for the end, where a whole archive has zeros.
        zeros, more = _zeros_from(file, mark, end)
        if zeros < (_END_MARK if more else tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"it breaks off at byte {mark - start:,}")
        if zeros > _USUAL_ZEROS:
            notes.add([_TOO_MANY_ZEROS], f"{title} ({zeros:,} from byte {mark - start:,})")
        following = mark + zeros // tarfile.BLOCKSIZE * tarfile.BLOCKSIZE
        if more and _is_a_header(file, following):
            file.seek(following)
        elif more and _has_byte(file, mark + _USUAL_ZEROS, end):  # Some programs leave junk in the padding.
            raise tarfile.ReadError(f"it has zeros in place of a member at byte {mark - start:,}")
        else:
            break
    for member in members:
        if names.is_hidden_image(member.name):
            notes.add(["Passed over hidden images"], f"{member.name} in {title}")
    return [member for member in members if not names.is_cluttered_path(member.name)]


def _zeros_from(file: Any, start: int, end: float) -> tuple[int, bool]:
    """How many zero bytes there are in a row, and whether anything follows them."""
    file.seek(start)
    count = 0
    while data := file.read(int(max(min(_BYTES_A_READ if count else _USUAL_ZEROS, end - start - count), 0))):
        if data != bytes(len(data)):
            return count + len(data) - len(data.lstrip(b"\0")), True
        count += len(data)
    return count, False


def _has_byte(file: Any, position: int, end: float) -> bool:
    file.seek(position)
    return position < end and bool(file.read(1))


def _is_a_header(file: Any, position: int) -> bool:
    file.seek(position)
    block = file.read(tarfile.BLOCKSIZE)
    try:
        tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        if len(block) < tarfile.BLOCKSIZE or b"ustar" in block:
            raise
        return False
    return True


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
    return 0, DANGLING


def _target(link: tarfile.TarInfo) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(link.name) if link.issym() else "", link.linkname))
