"""The downloads from image-net.org: a tar of one tar a class for training, and a flat tar for validation."""

from pathlib import Path

import numpy as np

from .._utils.changes import RemarkCounts
from ..errors import DatasetError
from . import names
from .listing import Classes, Listing, Split
from .tar_index import Archive, TarImages, index_each
from .val_labels import LabelSource

FILE_NAMES = {"train": "ILSVRC2012_img_train.tar", "val": "ILSVRC2012_img_val.tar"}


class ClassTars(Split):
    """`path` is the official file, or a folder that it has been unpacked into."""

    layout = "one tar a class"

    def __init__(self, path: Path) -> None:
        self.path = path

    def classes(self, workers: int) -> Classes:
        return Classes([*self._archives(RemarkCounts())])

    def list(self, workers: int) -> Listing:
        notes = RemarkCounts()
        archives = self._archives(notes)
        # Sorted, as they would be listed once unpacked.
        parts = index_each([*archives.values()], lambda archive: archive.images(by_name=True), workers)
        labels = np.repeat(np.arange(len(parts)), [len(part.names) for part in parts])
        images = TarImages([*archives.values()], parts, [f"{name}/" for name in archives])
        return Listing(images, labels, Classes([*archives]), notes=[*notes.lines(), *images.notes])

    def _archives(self, notes: RemarkCounts) -> dict[str, Archive]:
        if self.path.is_dir():
            entries = [Archive(path) for path in names.visible(self.path)]
        else:
            entries = [Archive(self.path, member) for member in Archive(self.path).members(notes)]
        archives: dict[str, Archive] = {}
        for entry in entries:
            if not entry.name.lower().endswith(".tar"):
                notes.add(["Passed over what is not a class's plain tar file"], entry.name)
            elif archives.setdefault(entry.name[: -len(".tar")], entry) is not entry:
                raise DatasetError(f"{self.path} holds {entry.name} twice. Unpack it, and keep one tar file a class.")
        if not archives:
            raise DatasetError(f"{self.path} should hold one tar file for each class, but has none. Download it again.")
        return {name: archives[name] for name in sorted(archives)}


class FlatTar(Split):
    def __init__(self, path: Path, labels: LabelSource) -> None:
        self.path, self._labels = path, labels
        self.layout = f"a flat tar of images, labelled by {labels},"

    def list(self, workers: int) -> Listing:
        archive = Archive(self.path)
        images = TarImages([archive], [archive.images()], [""])
        return self._labels.label(images, images.notes)
