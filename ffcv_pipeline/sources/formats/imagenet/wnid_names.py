"""Hugging Face's older ImageNet: flat archives or folders of images named IMAGE_WNID.JPEG."""

import os
import re
from pathlib import Path

import numpy as np

from ...._utils.text import format_list
from ....errors import DatasetError
from ... import files, names
from ...archives import shards
from ...archives.index import index_images
from ...archives.tar import Archive, CompressedImages, TarImages, holds_wnid_names
from ...listing import Classes, Images, Listing, Match, Names, Priority, Refused, Split
from ...location import Location, list_folder
from ...options import Options

_PART = re.compile(r"(train|val|validation)_images(_\d+)?", re.IGNORECASE)


def find_archives(location: Location, options: Options) -> Match:
    groups = shards.find(location, options, names.ARCHIVES)
    return {name: Archives(group) for name, group in groups.items() if holds_wnid_names(group.paths[0])}


def find_folders(location: Location, options: Options) -> Match:
    """The archives' images, unpacked into one folder for all, one for each split, or one for each archive."""
    match: Match = {}
    if _has_wnid_names(location) and not location.is_selection and not files.image_folders(location, most=1):
        if location.split:
            return {location.split: Folders([location.path])}
        image_names = Names(files.scan(location.path, recursive=False, wanted=_has_wnid).images)
        match = {name: Folders([location.path], only=name) for name in set(map(_split_of_image, image_names))}
    parts: dict[str, list[Path]] = {}
    for path in location.subfolders:
        if (part := _PART.fullmatch(path.name)) and _has_wnid_names(list_folder(path)):
            parts.setdefault(names.split_name(part[1]), []).append(path)
    for name, paths in parts.items():
        archives = shards.find(location, options, names.ARCHIVES).get(name)
        stems = set(map(shards.stem, archives.paths if archives else ()))
        if not (waiting := sorted(stems - {path.name for path in paths})):
            match[name] = Folders(paths)
        elif any(path.name not in stems for path in paths):  # Otherwise the archives have everything.
            error = DatasetError(f"{location.path} is only partly unpacked. Unpack {format_list(waiting)} too.")
            match[name] = Refused(f"archives in {location.path}", error, Priority.FILES)
    return match


class Folders(Split):
    """With `only`, the folder may also hold the other splits' images."""

    def __init__(self, paths: list[Path], only: str | None = None) -> None:
        self._paths, self._only = paths, only
        self._root = paths[0] if len(paths) == 1 else paths[0].parent
        self.description = f"images named IMAGE_WNID in {self._root}"

    def read(self, workers: int) -> Listing:
        inner = [""] if len(self._paths) == 1 else [path.name for path in self._paths]
        scans = [files.scan(self._root, name, False, self._is_wanted) for name in inner]
        return _labelled(
            files.scanned_files(self._root, scans), shards.Shards(self._paths, may_be_partial=True).check()
        )

    def _is_wanted(self, name: str) -> bool:
        return self._only in (None, _split_of_image(name))


class Archives(Split):
    priority = Priority.ARCHIVES

    def __init__(self, group: shards.Shards) -> None:
        self._shards, self.description = group, f"archives of images named IMAGE_WNID {group}"
        self.is_compressed = group.is_compressed

    def read(self, workers: int) -> Listing:
        notes, archives = self._shards.check(), [Archive(path) for path in self._shards.paths]
        is_gzip = any(archive.is_gzip() for archive in archives)
        images = CompressedImages(archives) if is_gzip else TarImages(archives, index_images(archives, workers))
        self._shards.refuse_repeats(images, images.counts)
        return _labelled(images, notes)


def _has_wnid(name: str) -> bool:
    return bool(names.ENDS_WITH_WNID.fullmatch(name))


def _has_wnid_names(location: Location) -> bool:
    """ImageNet's test images have no class, and may be the first in the folder."""
    if any(_split_of_image(name) == "test" for name in location.images):
        return bool(files.scan(location.path, recursive=False, wanted=_has_wnid).images)
    return any(map(_has_wnid, location.images))


def _split_of_image(name: str) -> str:
    match = re.match(r"ilsvrc\d+_(val|test)_", name, re.IGNORECASE)
    return match[1].lower() if match else "train"


def _labelled(images: Images, notes: list[str]) -> Listing:
    wnids = []
    for index, name in enumerate(images.names):
        if not (match := names.ENDS_WITH_WNID.fullmatch(os.path.basename(name))):
            raise DatasetError(
                f"{images.where(index)} has no class at the end of its name, where the other images have one, as in "
                "n01440764_18_n01440764.JPEG. Remove it, or add its class."
            )
        wnids.append(match[1])
    classes = Classes(sorted(set(wnids)))
    labels = classes.labels()
    return Listing(images, np.array([labels[wnid] for wnid in wnids], np.int64), classes, notes=notes)
