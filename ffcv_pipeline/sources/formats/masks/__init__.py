"""A folder of masks beside a folder of images, as in Pascal VOC, Cityscapes or CamVid. A mask has its image's name."""

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...._utils.text import format_list
from ....errors import ConfigError, DatasetError, SampleError
from ....fields import MaskField
from ... import names
from ...annotations.objects import LEFT_OUT, match_names, training_split
from ...annotations.pairs import by_stem, image_folders, paired, split_lists
from ...annotations.rotation import Annotations
from ...files import Files, all_files, holds_images
from ...listing import Choose, Classes, Listing, Match, Names, Priority, Refused, Size, Split, Values, read
from ...location import Location, list_folder
from ...options import Options
from .coding import PROBES, Coding, read_mask
from .tables import ROBOFLOW_NAMES, Table, find_table

OPTIONS = ("masks", "colours", "ignore_index")
_ENDING = re.compile(r"[-_.](mask|seg|segmentation|label|labels|gt|lab|l)$", re.IGNORECASE)
_BESIDE_SPLIT = re.compile(r"([a-z]+?)[-_ ]?(annot|annotations?|labels?|masks?|gt)", re.IGNORECASE)
_AMONG_IMAGES = "_mask.png"
_LISTS = "ImageSets/Segmentation"
_CITYSCAPES_IMAGE = re.compile(r"_leftImg8bit$")
_CITYSCAPES_MASK = re.compile(r"_gt(Fine|Coarse)_labelIds(?=\.png$|$)")
_CITYSCAPES_CLASSES = (
    "unlabeled,ego vehicle,rectification border,out of roi,static,dynamic,ground,road,sidewalk,parking,rail track,"
    "building,wall,fence,guard rail,bridge,tunnel,pole,polegroup,traffic light,traffic sign,vegetation,terrain,sky,"
    "person,rider,car,truck,bus,caravan,trailer,train,motorcycle,bicycle"
)


class Pair(NamedTuple):
    images: Path
    masks: Path


class _Contents(NamedTuple):
    """The files of a pair of folders, by their samples' names."""

    image_of: dict[str, str]
    mask_of: dict[str, str]
    table: Table
    notes: list[str]


def detect(location: Location, options: Options) -> Match | None:
    """A split is named by a list, as in Pascal VOC, or has a folder in both of the pair, or is a pair itself."""
    roots = [location.path, location.path.parent] if location.split else [location.path]
    splits = {"train", "val", "test", options.split or "train"}
    try:
        pair = _pair_in(location, options)
    except ConfigError as error:
        return {None: Refused(f"masks in {location.path}", error, Priority.OVERRIDES_FOLDERS)}
    if pair is None:
        pairs = _pairs_by_split(location)
        return {name: MaskFolders(pairs[name], options, roots) for name in splits & set(pairs)} or None
    match: Match = {None: MaskFolders(pair, options, roots)}
    images, masks = ({names.split_name(path.name): path for path in list_folder(side).subfolders} for side in pair)
    for name in splits & set(images) & set(masks):
        match[name] = MaskFolders(Pair(images[name], masks[name]), options, roots)
    for listed, path in split_lists(location.path / _LISTS).items():
        match[listed] = MaskFolders(pair, options, roots, path)
    return match


def _pair_in(location: Location, options: Options) -> Pair | None:
    """The images and the masks, if the folder holds one folder of each or the options name what it lacks."""
    folder, inner = location.path, location.subfolders
    images = [*filter(holds_images, image_folders(location))]
    street_scenes = _cityscapes_folder(inner, "leftImg8bit")
    images = [street_scenes] if street_scenes else images
    if options.masks:
        masks = options.masks
        if len(images) != 1 and masks.is_relative_to(folder):
            raise ConfigError(f"{folder} holds the masks too. Give the folder of the images alone as the source.")
        return Pair(images[0] if len(images) == 1 else folder, masks)
    if street_scenes and (truth := _cityscapes_folder(inner, "gtFine") or _cityscapes_folder(inner, "gtCoarse")):
        return Pair(street_scenes, truth)
    if not location.is_selection and not options.no_labels and _has_masks_among_images(location):
        return Pair(folder, folder)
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


def _has_masks_among_images(location: Location) -> bool:
    """As Roboflow exports them: a.jpg, a_mask.png and a list of the classes."""
    return ROBOFLOW_NAMES in location.files and any(name.endswith(_AMONG_IMAGES) for name in location.images)


def _cityscapes_folder(folders: list[Path], name: str) -> Path | None:
    """Each download may have been unpacked into a folder of its own, such as gtFine_trainvaltest/gtFine."""
    named = [path for path in folders if path.name.startswith(name)]
    candidates = [path / name for path in reversed(named)] + [path for path in named if path.name == name]
    return next((path for path in candidates if path.is_dir()), None)


def _pairs_by_split(location: Location) -> dict[str, Pair]:
    """As in CamVid: train/ beside trainannot/ or train_labels/."""
    images = {
        names.split_name(re.sub(r"[-_ ]?(images?|imgs?)$", "", path.name.lower())): path for path in location.subfolders
    }
    pairs = {}
    for path in location.subfolders:
        if (named := _BESIDE_SPLIT.fullmatch(path.name)) and (split := names.split_name(named[1])) in images:
            pairs[split] = Pair(images[split], path)
    return {split: pair for split, pair in pairs.items() if all(map(holds_images, pair))}


class MaskFolders(Split):
    """`roots` may hold the names or the colours of the classes. `members` lists the images to write, one a line."""

    priority = Priority.OVERRIDES_FOLDERS

    def __init__(self, pair: Pair, options: Options, roots: list[Path], members: Path | None = None) -> None:
        self.pair, self._options, self._roots, self._members = pair, options, roots, members
        listed = f", listed in {members.name}" if members else ""
        self.description = f"images in {pair.images} with the masks in {pair.masks}{listed}"

    def contents(self) -> _Contents:
        """Of the several pictures that Cityscapes has for an image, the labelIds are its mask."""
        images, masks = map(all_files, self.pair)
        if label_ids := [name for name in masks.names if _CITYSCAPES_MASK.search(name)]:
            image_of = by_stem(images.names, self.pair.images, _CITYSCAPES_IMAGE)
            mask_of = by_stem(label_ids, self.pair.masks, _CITYSCAPES_MASK)
            return _Contents(image_of, mask_of, Table(None, _CITYSCAPES_CLASSES.split(",")), [*images.notes])
        image_names, mask_names, notes = [*images.names], [*masks.names], [*images.notes, *masks.notes]
        if self.pair.images == self.pair.masks:
            image_names = [name for name in image_names if not name.endswith(_AMONG_IMAGES)]
            mask_names = [name for name in mask_names if name.endswith(_AMONG_IMAGES)]
            notes = [note for note in images.notes if ROBOFLOW_NAMES not in note]
        image_of = by_stem(image_names, self.pair.images)
        mask_of = by_stem(mask_names, self.pair.masks, _ENDING, image_of)
        return _Contents(image_of, mask_of, find_table(self._roots, self._options), notes)

    def read(self, workers: int) -> Listing:
        options, own = self._options, self.contents()
        stems, notes = paired(own.image_of, own.mask_of, "mask", self._members, options.encoding)
        if not stems:
            raise DatasetError(
                f"No image in {self.pair.images} has a mask in {self.pair.masks}. The mask of a.jpg is a.png or "
                "a_mask.png, in the same subfolder."
            )
        images, masks = _files(self.pair.images, own.image_of, stems), _files(self.pair.masks, own.mask_of, stems)

        def complete(find_training: Callable[[], Split | None], choose: Choose | None) -> Listing:
            if choose:
                raise ConfigError(f"--classes does not apply, since the {self.description} have no labels.")
            training = training_split(find_training, MaskFolders)
            training = training if training and training.pair.masks != self.pair.masks else self
            theirs = own if training is self else training.contents()
            table = own.table if own.table.names else theirs.table
            class_names = theirs.table.names or table.names
            deciding = _files(training.pair.masks, theirs.mask_of, filter(theirs.mask_of.get, theirs.image_of))
            coding = Coding(deciding, table, options.ignore_index)
            if coding.is_binary:
                notes.append("The masks hold only 0 and 255, so 255 is stored as class 1.")
            if table.colours:
                notes.append(f"Took the classes' colours from {table.path}.")
            values = _Masks(images, masks, coding, table, class_names, options.ignore_index)
            return Listing(images, None, Classes([*class_names]), notes=own.notes + notes, values={"mask": values})

        return Listing(images, None, Classes([*own.table.names]), complete=complete)


def _files(folder: Path, name_of: dict[str, str], stems: Iterable[str]) -> Files:
    return Files(folder, Names(Names.pack([name_of[stem] for stem in stems])))


class _Masks(Annotations, Values):
    """`own` says what the files' values stand for, and `classes` are the names in the order of their labels."""

    def __init__(
        self, images: Files, files: Files, coding: Coding, own: Table, classes: Sequence[str], ignore_index: int | None
    ) -> None:
        self.images, self._files, self._coding, self._table = images, files, coding, own
        self.field = MaskField(ignore_index=ignore_index)
        self._labels = None if own.names == classes else match_names(own.names, classes)

    def modified(self) -> int:
        return self._files.stat()[1]

    def stated_size(self, index: int) -> Size:
        height, width = read_mask(self._files, index).values.shape
        return height, width

    def fits_upright(self, index: int, stored: Size, upright: Size) -> bool | None:
        if stored != upright:
            return self.stated_size(index) == upright
        is_from_cvat = self._table.path is not None and self._table.path.name == "labelmap.txt"
        return is_from_cvat or None

    def load(self, index: int, height: int, width: int) -> np.ndarray:
        what = f"its mask {self._files.where(index)}"
        ids = self._coding.ids(read_mask(self._files, index), what)
        if self._labels is None:
            return ids
        is_named = (ids >= 0) & (ids < len(self._labels))
        labels = np.where(is_named, self._labels[np.where(is_named, ids, 0).astype(np.int64)], ids)
        if (unknown := is_named & (labels == LEFT_OUT)).any():
            raise SampleError(
                f"{what} has the class {self._table.names[ids[unknown][0]]}, which the training split lacks"
            )
        return labels

    def signature(self) -> Iterable[bytes]:
        files = self._files
        yield files.names.data + repr((self._table.colours, self._coding.is_binary, self._labels)).encode()
        yield files.stat()[0].astype("<i8").tobytes()
        for index in range(0, len(files.names), -(-len(files.names) // PROBES)):
            with contextlib.suppress(SampleError):
                yield read(files.extent(index))
