"""Images as files: found by walking folders, or by the paths that a table gives."""

import contextlib
import itertools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from .._utils.text import decode_text, format_list, printable
from ..errors import DatasetError
from . import names
from .listing import Extent, Names, SeekableImages, skipped_notes
from .location import Location, is_folder, list_folder, unreadable

_THREADS = 8  # On a network file system, listing is mostly waiting.
_FILES_A_TASK = 1024
_PATHS_TO_TRY = 32
_WRAPPERS = ("data", "dataset", "photos", "pictures", "classes")
T = TypeVar("T")


class Files(SeekableImages):
    """Image i is the file `folder/names[i]`."""

    def __init__(self, folder: Path, image_names: Names, notes: Sequence[str] = ()) -> None:
        self.folder, self.names, self.notes = str(folder), image_names, notes
        is_generic_name = names.IMAGE_FOLDER.fullmatch(folder.name) or folder.name.lower() in _WRAPPERS
        self.origin = f"{folder.parent.name}/{folder.name}" if is_generic_name else folder.name

    def where(self, index: int) -> str:
        return f"{self.folder}/{self.names[index]}"

    def extent(self, index: int) -> Extent:
        return Extent(self.where(index))

    def stat(self) -> tuple[np.ndarray, int]:
        sizes, times = np.full(len(self.names), -1), np.zeros(len(self.names), np.int64)

        def visit(first: int) -> None:
            for index in range(first, min(first + _FILES_A_TASK, len(sizes))):
                with contextlib.suppress(OSError):  # It is reported as a bad image when its turn comes.
                    status = os.stat(self.where(index))
                    sizes[index], times[index] = status.st_size, status.st_mtime_ns

        in_threads(visit, range(0, len(sizes), _FILES_A_TASK))
        return sizes, int(times.max(initial=0))


class Scan(NamedTuple):
    """What a walk has found, relative to its root."""

    images: bytes  # as `Names` holds them, by folder and then by name, as torchvision sorts
    folders: list[str]  # those with images
    others: list[str]
    broken_links: list[str]  # They are not named as images are, and so may have stood for folders.
    hidden: list[str]


def scan(root: Path, relative: str = "", recursive: bool = True, wanted: Callable[[str], bool] = bool) -> Scan:
    images, found = defaultdict(list), Scan(b"", [], [], [], [])
    for prefix, entry in _walk(root, relative, recursive):
        if names.is_clutter(entry.name):
            if _hides_images(entry):
                found.hidden.append(prefix + entry.name)
        elif not names.is_image(entry.name):
            is_broken = entry.is_symlink() and not os.path.exists(entry)
            (found.broken_links if is_broken else found.others).append(prefix + entry.name)
        elif wanted(entry.name):
            images[prefix].append(entry.name)
    prefixes = sorted(images, key=lambda prefix: prefix[:-1])
    packed = b"".join(Names.pack(sorted(images.pop(prefix)), prefix) for prefix in prefixes)
    return Scan(packed, [prefix[:-1] for prefix in prefixes], *map(sorted, found[2:]))


def scanned_files(root: Path, scans: Sequence[Scan]) -> Files:
    notes = skipped_notes(
        {
            "files that are not images": [name for each in scans for name in each.others],
            "hidden images, or hidden folders with images": [name for each in scans for name in each.hidden],
        }
    )
    if broken := [name for each in scans for name in each.broken_links]:
        notes.append(f"Warning: what these links lead to is missing: {format_list(broken)}.")
    return Files(root, Names(b"".join(each.images for each in scans)), notes)


def all_files(root: Path) -> Files:
    """The images in `root`, at any depth."""
    return scanned_files(root, [scan(root)])


def scan_each(root: Path, folders: Sequence[str]) -> dict[str, Scan]:
    """The names are copied as they arrive, because glibc keeps for good the most memory that a thread has held."""
    with _threads() as threads:
        scans = threads.map(lambda folder: scan(root, folder), folders)
        return {
            name: one._replace(images=bytes(memoryview(one.images))) for name, one in zip(folders, scans, strict=True)
        }


def in_threads(function: Callable[..., T], items: Iterable[object]) -> list[T]:
    with _threads() as threads:
        return list(threads.map(function, items))


@contextlib.contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    threads = ThreadPoolExecutor(_THREADS)
    try:
        yield threads
    finally:
        threads.shutdown(cancel_futures=True)  # so that Ctrl-C need not wait


def holds_images(folder: Path) -> bool:
    return any(names.is_image(entry.name) and not names.is_clutter(entry.name) for _, entry in _walk(folder, ""))


def image_folders(location: Location, most: int | None = None) -> list[Path]:
    """The subfolders that hold images at any depth."""
    return [*itertools.islice(filter(holds_images, location.subfolders), most)]


def is_generic(folder: Path) -> bool:
    """Whether its name is one for a folder of images rather than for a class."""
    name = folder.name
    return bool(
        names.IMAGE_FOLDER.fullmatch(name) or names.splits_mentioned(name) or name.lower() in (*_WRAPPERS, "test")
    )


def find_wrapper(location: Location) -> Location | None:
    """The only folder with images, if it holds the dataset and is no class, as in `images/<class>`."""
    folders = image_folders(location, most=2)
    if len(folders) != 1 or names.is_wnid(folders[0].name):
        return None
    inner = list_folder(folders[0], location.split)
    classes = image_folders(inner, most=2)
    if not is_generic(inner.path):
        return inner if len(classes) > 1 and not inner.images else None
    return inner if classes or names.IMAGENET_IMAGE.match(inner.images[0]) else None


def _hides_images(entry: os.DirEntry[str]) -> bool:
    if not names.is_hidden_by_user(entry.name):
        return False
    with contextlib.suppress(DatasetError):  # A hidden folder need not be readable.
        return holds_images(Path(entry)) if is_folder(entry) else names.is_image(entry.name)
    return False


def _walk(
    root: Path, relative: str, recursive: bool = True, ancestors: frozenset[str] = frozenset()
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each file or piece of clutter, with the prefix of its path from `root`. Links are followed, unless back up."""
    folder, prefix = root / relative, relative and f"{relative}/"
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    ancestors |= {real} if ancestors else {real, os.path.realpath(folder.parent)}
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not is_folder(entry) or names.is_clutter(entry.name):
                    yield prefix, entry
                elif recursive:
                    yield from _walk(root, prefix + entry.name, True, ancestors)
    except OSError as error:
        raise unreadable(folder, error) from error


class PathFinder:
    """Finds the files that a table names. It lists each of their folders once, and does not visit each file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._entries: dict[str, frozenset[str]] = {}
        self._relative: dict[str, str] = {}
        self._by_id: dict[str, dict[str, list[str]]] = {}

    @staticmethod
    def best(paths: Sequence[str], candidates: Sequence[Path], table: Path) -> "PathFinder":
        """The finder for the first of `candidates` that holds the most of a sample of `paths`."""
        tried, finders = paths[:: -(-len(paths) // _PATHS_TO_TRY)], [*map(PathFinder, candidates)]
        counts = [sum(finder.find(path) is not None for path in tried) for finder in finders]
        if max(counts):
            return finders[counts.index(max(counts))]
        if re.match(r"\w\w+://", paths[0]):
            raise DatasetError(f"{table} gives its images as URLs. Download them, and give their paths instead.")
        raise DatasetError(
            f"The images that {table} names, such as {paths[0]!r:.200}, are not in {candidates[0]}. "
            "Add --images with the folder that their paths start from."
        )

    def files(self, paths: Sequence[str], table: Path) -> Files:
        found = [self.find(path) for path in paths]
        missing = [path for path, name in zip(paths, found, strict=True) if name is None]
        notes = [f"Warning: {table.name} names images that are missing: {format_list(missing)}."] if missing else []
        packed = Names.pack([name or printable(path) for path, name in zip(paths, found, strict=True)])
        return Files(self.folder, Names(packed), notes)

    def find(self, path: str) -> str | None:
        """The file's path from `folder`. A table may come from Windows, and macOS decomposes accented letters."""
        if "\0" in path:
            return None
        if path.startswith("/"):
            parent, name = os.path.split(path)
            if parent not in self._relative:
                self._relative[parent] = os.path.relpath(os.path.realpath(parent), os.path.realpath(self.folder))
            path = f"{self._relative[parent]}/{name}"
        path = path.removeprefix("./")
        if self._is_listed(path):
            return path
        slashed = path.replace("\\", "/").removeprefix("./")
        for spelling in (slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))):
            if self._is_listed(spelling):
                return spelling
        if not names.is_image(slashed):
            return self._find_id(slashed)
        return slashed if os.path.isfile(self.folder / slashed) else None  # The file system may ignore case.

    def _find_id(self, path: str) -> str | None:
        """An image named without its extension. A spreadsheet may also have made the number 7 or 7.0 of "007"."""
        parent, slash, name = path.rpartition("/")
        if parent not in self._by_id:
            self._by_id[parent] = defaultdict(list)
            for entry in sorted(filter(names.is_image, self._entries[parent])):
                stem = unicodedata.normalize("NFC", entry.rpartition(".")[0])
                self._by_id[parent][stem].append(entry)
                if stem.isdecimal():
                    self._by_id[parent]["/" + stem.lstrip("0")].append(entry)
        by_id = self._by_id[parent]
        found = by_id.get(unicodedata.normalize("NFC", name)) or by_id.get("/" + name.removesuffix(".0").lstrip("0"))
        if found and len(found) > 1:
            raise DatasetError(
                f"The id {name} may mean any of {format_list(found)} in {self.folder / parent}. Give the file's whole "
                "name in the table."
            )
        return parent + slash + found[0] if found else None

    def _is_listed(self, path: str) -> bool:
        parent, _, name = path.rpartition("/")
        if parent not in self._entries:
            self._entries[parent] = frozenset()
            with contextlib.suppress(OSError, ValueError), os.scandir(f"{self.folder}/{parent}") as entries:
                self._entries[parent] = frozenset(entry.name for entry in entries if not is_folder(entry))
        return name in self._entries[parent]


def read_lines(path: Path, encoding: str | None) -> list[str]:
    try:
        return decode_text(path.read_bytes(), path, encoding).split("\n")
    except OSError as error:
        raise unreadable(path, error) from error
