"""Hugging Face's older ImageNet: flat archives or folders of images named IMAGE_WNID.JPEG."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .._utils.progress import Progress
from ..errors import DatasetError
from . import folders, gaps, mixing, names
from .gzip_index import GzipReader, Point
from .listing import DANGLING, Classes, Content, Images, Listing, Split
from .tar_index import Archive, Part, TarImages, index_each

_NAME = re.compile(r".+_(n\d{8})\.\w+", re.DOTALL)
_PART = re.compile(r"(train|val|validation)_images(_\d+)?", re.IGNORECASE)
_READERS = 32


def is_archive(path: Path) -> bool:
    first = Archive(path).first_names()
    images = [name for name in first if names.is_image(name)]
    return any(map(_NAME.fullmatch, images)) and not any(name.lower().endswith(".cls") for name in first)


def is_folder(folder: Path) -> bool:
    return any(_NAME.fullmatch(name) for name in names.entries(folder, folders=False) if names.is_image(name))


def split_of_part(folder: Path) -> str | None:
    """For a folder that one of the archives has been unpacked into."""
    match = _PART.fullmatch(folder.name)
    return names.SPLITS[match[1].lower()] if match and is_folder(folder) else None


def parts(folder: Path, split: str) -> list[Path]:
    return [path for path in names.subfolders(folder) if split_of_part(path) == split]


def holds_loosely(folder: Path, split: str) -> bool:
    """Whether `folder` is one that the archives of any splits have been unpacked into together."""
    if names.split_of_folder(folder.name) or _PART.fullmatch(folder.name):
        return False
    found = any(_NAME.fullmatch(name) and _split_of_image(name) == split for name in names.entries(folder, False))
    return found and not folders.holds_class_folders(folder)


def _split_of_image(name: str) -> str:
    match = re.match(r"ilsvrc\d+_(val|test)_", name, re.IGNORECASE)
    return match[1].lower() if match else "train"


class NamedFolders(Split):
    """With `only`, the folder may also hold the other splits' images."""

    layout = "images named IMAGE_WNID"

    def __init__(self, paths: list[Path], only: str | None = None) -> None:
        self._paths, self._only = paths, only
        self.path = paths[0] if len(paths) == 1 else paths[0].parent

    def list(self, workers: int) -> Listing:
        inner = [""] if len(self._paths) == 1 else [path.name for path in self._paths]
        images = folders.flat_files(self.path, inner, lambda name: self._only in (None, _split_of_image(name)))
        return _labelled(images, [*gaps.notes(self._paths), *images.notes])


class NamedArchives(Split):
    def __init__(self, paths: list[Path]) -> None:
        self._paths, self.path = paths, paths[0].parent
        self.layout = f"archives of images named IMAGE_WNID ({names.some((path.name for path in paths), 1)})"

    def list(self, workers: int) -> Listing:
        archives = [Archive(path) for path in self._paths]
        if any(archive.is_gzip() for archive in archives):
            images: TarImages = _CompressedImages(archives)
        else:
            images = TarImages(archives, index_each(archives, Archive.images, workers), [""] * len(archives))
        return _labelled(images, [*gaps.notes(self._paths), *images.notes])


class _CompressedImages(TarImages):
    """They can be read only in runs, each from a point of the index, so a shuffle reads several side by side."""

    def __init__(self, archives: list[Archive]) -> None:
        self._points: list[list[Point]] = [[] for _ in archives]  # Those of a plain archive stay empty.
        listed: list[Part] = []
        with Progress("Listing compressed archives", len(archives)) as progress:
            for archive, points in zip(archives, self._points, strict=True):
                listed.append(archive.images(points))
                progress.advance()
        super().__init__(archives, listed, [""] * len(archives))
        starts = []
        for end, part, points in zip(self._ends, listed, self._points, strict=True):
            nearest = np.searchsorted([point.position for point in points], part.extents[:, 0], side="right")
            starts.append(end - len(nearest) + np.flatnonzero(np.diff(nearest, prepend=-1)))
        self._run_starts = np.concatenate(starts)

    def fetch(self, chosen: np.ndarray, shuffle: np.random.Generator | None) -> Iterator[tuple[int, Content]]:
        if shuffle is None:
            return (row for run in self._runs(chosen) for row in self._read(run))
        return mixing.mix(self._runs(chosen), self._read, _READERS, shuffle)

    fetch_part = Images.fetch_part

    def probe(self, chosen: np.ndarray, count: int) -> Iterator[tuple[int, Content]]:
        return mixing.probe(self._runs(chosen), self._read, count)

    def _runs(self, chosen: np.ndarray) -> list[np.ndarray]:
        return [run for run in np.split(chosen, chosen.searchsorted(self._run_starts)) if len(run)]

    def _read(self, run: np.ndarray) -> Iterator[tuple[int, Content]]:
        number = self._archive_of(run[0])
        with self._archives[number].opened(self._points[number]) as file:
            for index in map(int, run):
                extent = self.extent(index)
                if isinstance(file, GzipReader) and extent.size != DANGLING:
                    file.seek(extent.offset)
                    yield index, file.read(int(self.sizes[index]))
                else:
                    yield index, extent


def _labelled(images: Images, notes: list[str]) -> Listing:
    wnids = []
    for index, name in enumerate(images.names):
        if not (match := _NAME.fullmatch(os.path.basename(name))):
            raise DatasetError(
                f"{images.where(index)} has no class at the end of its name, where the other images have one, as in "
                "n01440764_18_n01440764.JPEG. Rename or remove it."
            )
        wnids.append(match[1])
    classes = Classes(sorted(set(wnids)))
    labels = classes.labels()
    return Listing(images, np.array([labels[wnid] for wnid in wnids], np.int64), classes, notes=notes)
