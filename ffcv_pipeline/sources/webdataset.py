"""WebDataset shards: tar files of KEY.jpg and KEY.cls."""

import os
from collections import defaultdict
from pathlib import Path

import numpy as np

from ..errors import DatasetError
from . import names, numbered, text
from .listing import Listing, Split
from .tar_index import Archive, Part, TarImages, index_each

_LABEL_SUFFIX = ".cls"
_RULE = "Each sample of a shard needs one KEY.jpg and one KEY.cls."
_LONGEST_LABEL = 64
_MEMBERS_TO_RECOGNISE = 16


class Shards(Split):
    def __init__(self, paths: list[Path]) -> None:
        self._archives = [Archive(path) for path in paths]
        self.path = paths[0].parent
        self.layout = f"WebDataset shards ({names.some((path.name for path in paths), 1)})"

    def list(self, workers: int) -> Listing:
        parts, labels = zip(*index_each(self._archives, _index, workers), strict=True)
        images = TarImages(self._archives, parts, [""] * len(parts))
        all_labels = np.concatenate(labels)
        return Listing(images, all_labels, numbered.classes_of(all_labels, images.names), numbered=True)


def is_shard(path: Path) -> bool:
    return any(member.name.lower().endswith(_LABEL_SUFFIX) for member in Archive(path).members(_MEMBERS_TO_RECOGNISE))


def _index(archive: Archive) -> tuple[Part, np.ndarray]:
    members = archive.members()
    images = [member for member in members if names.is_image(member.name)]
    label_members = defaultdict(list)  # A key can come more than once.
    for member in reversed(members):
        if member.name.lower().endswith(_LABEL_SUFFIX):
            label_members[os.path.splitext(member.name)[0]].append(member)
    labels = []
    with archive.path.open("rb", buffering=0) as file:
        for image in images:
            key = os.path.splitext(image.name)[0]
            if not label_members[key]:
                raise DatasetError(f"{image.name} in {archive} has no label. {_RULE}")
            name, offset, size = label_members[key].pop()
            labels.append(_label(os.pread(file.fileno(), min(size, _LONGEST_LABEL), offset), f"{name} in {archive}"))
    if orphans := [member.name for left in label_members.values() for member in left]:
        raise DatasetError(f"{archive} has no image for {names.some(orphans)}. {_RULE}")
    return Part.of(images), np.array(labels, np.int64)


def _label(data: bytes, where: str) -> int:
    try:
        label = int("".join(text.decode_lines(data)))
    except ValueError:
        raise DatasetError(f"{where} holds {data!r}. It should hold the class's number, as text.") from None
    numbered.check_label(label, where)
    return label
