"""Images as files: a folder for each class, or all in one folder."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import DatasetError
from . import names
from .listing import Classes, Extent, Listing, SeekableImages, Split
from .val_labels import LabelSource

_LISTING_THREADS = 8  # On a network file system, listing is mostly waiting.


class _Scan(NamedTuple):
    names: list[str]
    sizes: np.ndarray
    modified: int
    others: list[str]


class _Files(SeekableImages):
    def __init__(self, folder: Path, scans: list[_Scan]) -> None:
        self._folder = str(folder)
        self.names = [name for scan in scans for name in scan.names]
        self.sizes = np.concatenate([scan.sizes for scan in scans])
        self.modified = max(scan.modified for scan in scans)

    def where(self, index: int) -> str:
        return f"{self._folder}/{self.names[index]}"

    def extent(self, index: int) -> Extent:
        return Extent(self.where(index))


class ClassFolders(Split):
    layout = "class folders"

    def __init__(self, path: Path) -> None:
        self.path = path

    def classes(self, workers: int) -> Classes:
        return Classes([folder.name for folder in self._folders() if holds_images(folder)])

    def list(self, workers: int) -> Listing:
        folders = [folder.name for folder in self._folders()]
        threads = ThreadPoolExecutor(_LISTING_THREADS)
        try:
            scans = dict(zip(folders, threads.map(lambda name: _scan(self.path, name), folders), strict=True))
        finally:
            threads.shutdown(cancel_futures=True)
        classes = {name: scan for name, scan in scans.items() if scan.names}
        labels = np.repeat(np.arange(len(classes)), [len(scan.names) for scan in classes.values()])
        passed_over = {
            "folders that hold no images, and so are not classes": [name for name in scans if name not in classes],
            "images that are in no class folder": [path.name for path in loose_images(self.path)],
            "files that are not images": [name for scan in classes.values() for name in scan.others],
        }
        notes = [f"Passed over {what}: {names.some(which)}." for what, which in passed_over.items() if which]
        return Listing(_Files(self.path, [*classes.values()]), labels, Classes([*classes]), notes=notes)

    def _folders(self) -> Iterator[Path]:
        for path in names.visible(self.path):
            if path.is_dir():
                yield path
            elif not path.exists() and not path.suffix:  # If it stood for a class, every later label would shift.
                raise DatasetError(f"{path} is a link to {os.readlink(path)}, which is not there. Mend or remove it.")


class FlatFolder(Split):
    def __init__(self, path: Path, labels: LabelSource) -> None:
        self.path, self._labels = path, labels
        self.layout = f"a flat folder of images, labelled by {labels},"

    def list(self, workers: int) -> Listing:
        images = _Files(self.path, [_scan(self.path, "", recursive=False)])
        return self._labels.label(images)


def holds_images(folder: Path) -> bool:
    return any(names.is_image(entry.name) for _, entry in _walk(folder, ""))


def holds_class_folders(folder: Path) -> bool:
    return any(path.is_dir() and holds_images(path) for path in names.visible(folder))


def loose_images(folder: Path) -> list[Path]:
    return [path for path in names.visible(folder) if names.is_image(path.name) and not path.is_dir()]


def _scan(root: Path, relative: str, recursive: bool = True) -> _Scan:
    found, others, modified = [], [], 0
    for folder, entry in _walk(root, relative, recursive):
        name = f"{folder}/{entry.name}" if folder else entry.name
        if not names.is_image(entry.name):
            others.append(name)
            continue
        try:
            status = entry.stat()
            size, modified = status.st_size, max(modified, status.st_mtime_ns)
        except OSError:  # A broken link. It is reported as a bad image when its turn comes.
            size = -1
        found.append((folder, name, size))
    found.sort()  # By folder and then by name, as torchvision does.
    sizes = np.array([size for _, _, size in found], np.int64)
    return _Scan([name for _, name, _ in found], sizes, modified, sorted(others))


def _walk(
    root: Path, relative: str, recursive: bool = True, ancestors: frozenset[str] = frozenset()
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each file with its folder relative to `root`. Links are followed, except those that lead back up."""
    folder = root / relative
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    ancestors |= {real} if ancestors else {real, os.path.realpath(folder.parent)}
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if names.is_clutter(entry.name):
                    continue
                if not _is_folder(entry):
                    yield relative, entry
                elif recursive:
                    yield from _walk(root, os.path.join(relative, entry.name), True, ancestors)
    except OSError as error:
        raise names.unreadable(folder, error) from error


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that leads to itself
        return False
