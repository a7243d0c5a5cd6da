"""A folder of masks beside a folder of images, as in Pascal VOC. A mask has its image's name."""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._utils.limits import shortage
from ..._utils.text import format_list
from ...errors import ConfigError, DatasetError, SampleError
from ...fields import MaskField
from ...imaging.decoding import opened
from .. import names
from ..files import Files, all_files, holds_images, read_lines
from ..listing import Classes, Listing, Match, Names, Priority, Refused, Split, Values, read
from ..location import Location, list_folder
from ..options import Options

OPTIONS = ("masks", "ignore_index")
_ENDING = re.compile(r"[-_.](mask|seg|segmentation|label|labels|gt|lab)$", re.IGNORECASE)
_LISTS = "ImageSets/Segmentation"
_CLASS_NAMES = "class_names.txt"
_PROBES = 32


class Pair(NamedTuple):
    images: Path
    masks: Path


def detect(location: Location, options: Options) -> Match | None:
    """A split is named by a list, as in Pascal VOC, or has a folder in both of the pair."""
    try:
        pair = _pair_in(location, options)
    except ConfigError as error:
        return {None: Refused(f"masks in {location.path}", error, Priority.OVERRIDES_FOLDERS)}
    if pair is None:
        return None
    match: Match = {None: MaskFolders(pair, options, location.path)}
    images, masks = ({names.split_name(path.name): path for path in list_folder(side).subfolders} for side in pair)
    for name in {"train", "val", "test", options.split or "train"} & set(images) & set(masks):
        match[name] = MaskFolders(Pair(images[name], masks[name]), options, location.path)
    for path in sorted((location.path / _LISTS).glob("*.txt")):
        match[names.split_name(path.stem)] = MaskFolders(pair, options, location.path, path)
    return match


def _pair_in(location: Location, options: Options) -> Pair | None:
    """The images and the masks, if the folder holds one folder of each or the options name what it lacks."""
    folder, inner = location.path, location.subfolders
    images = [path for path in inner if names.IMAGE_FOLDER.fullmatch(path.name) and holds_images(path)]
    if options.masks:
        masks = options.masks
        if len(images) != 1 and masks.is_relative_to(folder):
            raise ConfigError(f"{folder} holds the masks too. Give the folder of the images alone as the source.")
        return Pair(images[0] if len(images) == 1 else folder, masks)
    if len(images) != 1:
        return None
    found = [path for path in inner if names.ANNOTATION_FOLDER.fullmatch(path.name) and holds_images(path)]
    found = [path for path in found if not path.name.lower().endswith("object")]  # Those ids count objects.
    if len(found) > 1:
        raise ConfigError(
            f"{folder} has several folders that may hold the masks: {format_list(path.name for path in found)}. "
            "Name one with --masks."
        )
    return Pair(images[0], found[0]) if found else None


class MaskFolders(Split):
    """`members` is a file with the names of the images to write, one a line."""

    priority = Priority.OVERRIDES_FOLDERS

    def __init__(self, pair: Pair, options: Options, root: Path, members: Path | None = None) -> None:
        self._pair, self._options, self._root, self._members = pair, options, root, members
        listed = f", listed in {members.name}" if members else ""
        self.description = f"images in {pair.images} with the masks in {pair.masks}{listed}"

    def read(self, workers: int) -> Listing:
        images, masks = map(all_files, self._pair)
        image_of = _by_stem(images.names, self._pair.images, ())
        mask_of = _by_stem(masks.names, self._pair.masks, image_of)
        notes = [*images.notes, *masks.notes]
        if self._members:
            stems = _read_members(self._members, self._options, image_of, mask_of)
        else:
            stems = [stem for stem in image_of if stem in mask_of]
            if bare := [name for stem, name in image_of.items() if stem not in mask_of]:
                notes.append(f"Warning: passed over images that have no mask: {format_list(bare)}.")
            if orphans := [name for stem, name in mask_of.items() if stem not in image_of]:
                notes.append(f"Warning: passed over masks that have no image: {format_list(orphans)}.")
        if not stems:
            raise DatasetError(
                f"No image in {self._pair.images} has a mask in {self._pair.masks}. The mask of a.jpg is a.png or "
                "a_mask.png, in the same subfolder."
            )
        chosen, their_masks = (
            Files(side, Names(Names.pack([name_of[stem] for stem in stems])))
            for side, name_of in zip(self._pair, (image_of, mask_of), strict=True)
        )
        values = _Masks(their_masks, self._options.ignore_index)
        return Listing(chosen, None, self._classes(), notes=notes + values.notes, values={"mask": values})

    def _classes(self) -> Classes:
        path = self._root / _CLASS_NAMES
        return Classes(_read_list(path, self._options) if path.is_file() else [])


def _by_stem(files: Sequence[str], folder: Path, images: Iterable[str]) -> dict[str, str]:
    """By the path without its extension. A mask also loses an ending such as _mask, if that leads to its image."""
    found: dict[str, str] = {}
    for name in files:
        stem = os.path.splitext(name)[0]
        if stem not in images and _ENDING.sub("", stem) in images:
            stem = _ENDING.sub("", stem)
        if found.setdefault(stem, name) != name:
            raise DatasetError(f"{folder} has both {found[stem]} and {name} for one sample. Remove or rename one.")
    return found


def _read_list(path: Path, options: Options) -> list[str]:
    return [line.strip() for line in read_lines(path, options.encoding) if line.strip()]


def _read_members(path: Path, options: Options, image_of: dict[str, str], mask_of: dict[str, str]) -> list[str]:
    lines = _read_list(path, options)
    stems = [os.path.splitext(line)[0] if names.is_image(line) else line for line in lines]
    for what, known in (("image", image_of), ("mask", mask_of)):
        if absent := [stem for stem in stems if stem not in known]:
            raise DatasetError(
                f"{path} names samples with no {what}: {format_list(absent)}. Add those, or remove the lines."
            )
    return stems


class _Masks(Values):
    def __init__(self, files: Files, ignore_index: int | None) -> None:
        self._files = files
        self.field = MaskField(ignore_index=ignore_index)
        self._probes = range(0, len(files.names), -(-len(files.names) // _PROBES))
        ids: set[int] = set()
        for index in self._probes:
            with contextlib.suppress(SampleError):  # The run itself will report it.
                ids.update(np.unique(self._read(index)).tolist())
        self.notes = []
        if ids == {0, 255} and ignore_index is None:
            self.notes.append(
                "Warning: the masks seem to hold only 0 and 255, which are kept as they are, and 255 is also the id of "
                "padding. If it stands for a class, give padding another with --ignore-index."
            )

    def modified(self) -> int:
        return self._files.stat()[1]

    def size(self, index: int) -> tuple[int, int]:
        height, width = self._read(index).shape[:2]
        return height, width

    def load(self, index: int, height: int, width: int) -> np.ndarray:
        return self._read(index)

    def signature(self) -> Iterable[bytes]:
        yield self._files.names.data
        yield self._files.stat()[0].astype("<i8").tobytes()
        for index in self._probes:
            with contextlib.suppress(SampleError):
                yield read(self._files.extent(index))

    def _read(self, index: int) -> np.ndarray:
        what = f"its mask {self._files.where(index)}"
        data = read(self._files.extent(index), what)
        try:
            with opened(data) as image:
                ids, is_lossy = np.asarray(image), image.format == "JPEG"
        except Exception as error:  # Each of Pillow's formats has its own ways of failing.
            if shortage(error):
                raise
            raise SampleError(f"{what} is not an image, or is damaged") from error
        if is_lossy:
            raise SampleError(f"{what} is a JPEG, whose compression changes the ids. Save the masks as PNG")
        if ids.ndim == 3 and ids.shape[2] in (2, 4) and (ids[:, :, -1] == 255).all():
            ids = ids[:, :, :-1]
        return ids
