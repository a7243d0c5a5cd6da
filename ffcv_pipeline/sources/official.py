"""The downloads from image-net.org: a tar of one tar a class for training, and a flat tar for validation."""

from pathlib import Path

import numpy as np

from ..errors import DatasetError
from . import names
from .listing import Classes, Listing, Split
from .tar_index import Archive, Part, TarImages, index_each
from .val_labels import LabelSource

FILE_NAMES = {"train": "ILSVRC2012_img_train.tar", "val": "ILSVRC2012_img_val.tar"}


class ClassTars(Split):
    """`path` is the official file, or a folder that it has been unpacked into."""

    layout = "one tar a class"

    def __init__(self, path: Path) -> None:
        self.path = path

    def classes(self, workers: int) -> Classes:
        return Classes([*self._archives()])

    def list(self, workers: int) -> Listing:
        archives = self._archives()
        parts = index_each([*archives.values()], _images_by_name, workers)
        labels = np.repeat(np.arange(len(parts)), [len(part.names) for part in parts])
        images = TarImages([*archives.values()], parts, [f"{name}/" for name in archives])
        return Listing(images, labels, Classes([*archives]))

    def _archives(self) -> dict[str, Archive]:
        if self.path.is_dir():
            entries = [Archive(path) for path in names.visible(self.path)]
        else:
            entries = [Archive(self.path, member) for member in Archive(self.path).members()]
        archives = {entry.name[: -len(".tar")]: entry for entry in entries if entry.name.lower().endswith(".tar")}
        if not archives:
            raise DatasetError(f"{self.path} should hold one tar file for each class, but has none. Download it again.")
        return {name: archives[name] for name in sorted(archives)}


class FlatTar(Split):
    def __init__(self, path: Path, labels: LabelSource) -> None:
        self.path, self._labels = path, labels
        self.layout = f"a flat tar of images, labelled by {labels},"

    def list(self, workers: int) -> Listing:
        archive = Archive(self.path)
        part = Part.of([member for member in archive.members() if names.is_image(member.name)])
        return self._labels.label(TarImages([archive], [part], [""]))


def _images_by_name(archive: Archive) -> Part:
    """Sorted, as they would be listed once unpacked."""
    return Part.of(sorted(member for member in archive.members() if names.is_image(member.name)))
