"""The downloads from image-net.org and Kaggle: one tar a class for training, and validation images in no classes."""

from pathlib import Path

import numpy as np

from ...._utils.changes import RemarkCounts
from ....errors import DatasetError
from ... import files, names
from ...archives.index import index_images
from ...archives.tar import Archive, TarImages, look_like_shards
from ...listing import Classes, Listing, Match, Priority, Split
from ...location import Location
from ...options import Options
from . import val_labels


def find(location: Location, options: Options, may_be_class_tars: bool) -> Match:
    match: Match = {}
    tars = location.with_suffix(".tar")
    for path in tars:
        if path.name.lower() == "ilsvrc2012_img_train.tar":
            match["train"] = ClassTars(path)
        elif path.name.lower() == "ilsvrc2012_img_val.tar":
            match["val"] = Validation(path, options)
    tars = [path for path in tars if not names.IMAGENET_DOWNLOAD.match(path.name)]
    is_val = location.images and "val" in (location.split, options.split) and not location.is_selection
    if not (tars or is_val) or options.no_labels or files.image_folders(location, most=1):
        return match
    if is_val and ((split := Validation(location.path, options)).labels or location.split == "val"):
        match["val"] = split
    elif tars and may_be_class_tars and (options.format or not (location.is_selection or look_like_shards(tars))):
        match[None] = ClassTars(location)
    return match


class ClassTars(Split):
    """`source` is the official file, or the folder that it has been unpacked into."""

    priority = Priority.OFFICIAL_ARCHIVES

    def __init__(self, source: Path | Location) -> None:
        self._source, self._path = source, source if isinstance(source, Path) else source.path
        self.description = f"one tar a class in {self._path}"

    def classes(self, workers: int) -> Classes:
        return Classes([*self._archives(RemarkCounts())])

    def read(self, workers: int) -> Listing:
        notes = RemarkCounts()
        archives = self._archives(notes)
        # Sorted, as they would be listed once unpacked.
        parts = index_images([*archives.values()], workers, by_name=True)
        labels = np.repeat(np.arange(len(parts)), [len(part.extents) for part in parts])
        images = TarImages([*archives.values()], parts, [f"{name}/" for name in archives])
        return Listing(images, labels, Classes([*archives]), notes=[*notes.lines()])

    def _archives(self, notes: RemarkCounts) -> dict[str, Archive]:
        if isinstance(source := self._source, Path):
            entries = [Archive(source, member) for member in Archive(source).members(notes)]
        else:
            entries = [Archive(source.path / name) for name in source.files + source.images + source.folders]
        archives: dict[str, Archive] = {}
        for entry in entries:
            if not entry.name.lower().endswith(".tar"):
                notes.add(["Passed over what is not a class's plain tar file"], entry.name)
            elif archives.setdefault(entry.name[: -len(".tar")], entry) is not entry:
                raise DatasetError(f"{self._path} holds {entry.name} twice. Unpack it, and keep one tar file a class.")
        if not archives:
            raise DatasetError(
                f"{self._path} should hold one tar file for each class, but has none. Download it again."
            )
        return dict(sorted(archives.items()))


class Validation(Split):
    """`path` is the official file, or a folder of images."""

    def __init__(self, path: Path, options: Options) -> None:
        self._path, self.labels = path, val_labels.find(path if path.is_dir() else path.parent, options.encoding)
        self.description = f"validation images in {path}"
        if self.labels:
            self.description += f", labelled by {self.labels.path.name}"
        if not path.is_dir():
            self.priority = Priority.OFFICIAL_ARCHIVES
        elif not self.labels:
            self.priority = Priority.FALLBACK

    def read(self, workers: int) -> Listing:
        if self.labels is None:
            raise DatasetError(
                f"The validation images in {self._path} are not sorted into classes, and nothing gives their labels. "
                f"For ImageNet, put {val_labels.DEVKIT} (from image-net.org, packed or unpacked) or {val_labels.TABLE} "
                f"(from Kaggle) in {self._path.parent}. Otherwise label them in a metadata.csv, or add --no-labels."
            )
        if self._path.is_dir():
            return self.labels.label(files.scanned_files(self._path, [files.scan(self._path, recursive=False)]))
        archive = Archive(self._path)
        return self.labels.label(TarImages([archive], index_images([archive], 1)))
