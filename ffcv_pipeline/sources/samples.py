"""A source's samples: which images of a split are used, their labels, and how each becomes pixels and values.

`write` and loading in place both start at `open_source`, so they agree on every sample.
"""

import difflib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.text import format_list
from ..errors import ConfigError, DatasetError, SampleError
from ..fields import Field, IntField
from ..imaging.decoding import UnreadableImage, decode_image, orientation_of, stored_size
from ..imaging.pillow import remark_on_turn, turned_upright
from ..imaging.rendering import Rendering
from . import names
from .files import read_lines
from .holdout import is_held_out
from .listing import Classes, Images, Size, Values
from .location import Source
from .options import Options
from .pixel_ranges import PixelRanges
from .splits import NOT_IN_TRAINING, Found, composed, find_split, number_by_training
from .tables.labels import label_notes

_LEFT_OUT = -1
_HEADINGS = ("class", "classes", "class name", "class_name", "name", "label", "wnid", "synset")


@dataclass
class Samples:
    """Sample k is the image `chosen[k]`. All else is indexed by image, and only the chosen ones mean anything."""

    split: str
    format: str
    options: Options
    images: Images
    labels: np.ndarray | None
    chosen: np.ndarray  # ascending
    class_names: list[str]
    values: dict[str, Values]
    notes: list[str]
    rendering: Rendering
    image_ids: Sequence[int | str] | None = None
    category_ids: list[int | str | None] | None = None

    @cached_property
    def upright(self) -> bool:
        """Whether EXIF rotation is applied to an image whose annotations do not decide it.

        ImageNet's photos stay as they are stored, because its published results and weights are for those pixels.
        """
        if self.options.upright is not None:
            return self.options.upright
        is_imagenet = names.IMAGENET_IMAGE.match(os.path.basename(self.images.names[0]))
        return not (is_imagenet or names.are_imagenet_classes(self.class_names))

    def fields(self, image: Field) -> dict[str, Field]:
        label = {} if self.labels is None else {"label": IntField()}
        return {"image": image, **label, **{name: values.field for name, values in self.values.items()}}

    def orientation(self, index: int, data: bytes, stored: Size) -> int:
        """The EXIF orientation to apply to the image, whose bytes are `data`. It is 1 if the image stays as stored."""
        if (tag := orientation_of(data)) == 1:
            return 1
        turn = self.options.upright
        for values in self.values.values():
            turn = values.is_upright(index, stored, stored[::-1] if tag > 4 else stored) if turn is None else turn
        turn = self.upright if turn is None else turn
        remark_on_turn(turn)
        return tag if turn else 1

    def pixels(self, index: int, data: bytes) -> np.ndarray:
        """H x W x 3 RGB, perhaps as a view. Raises SampleError if the image is at fault."""
        try:
            pixels = decode_image(data, self.rendering)
        except UnreadableImage as error:
            raise SampleError(str(error)) from error
        return turned_upright(pixels, self.orientation(index, data, (pixels.shape[0], pixels.shape[1])))

    def size(self, index: int, data: bytes) -> Size:
        """The height and width that `pixels` would give, from the header alone. Raises SampleError."""
        try:
            stored = stored_size(data)
        except UnreadableImage as error:
            raise SampleError(str(error)) from error
        return stored[::-1] if self.orientation(index, data, stored) > 4 else stored

    def other_values(self, index: int, height: int, width: int) -> list[Any]:
        """The values of the fields after the image, given its size after turning. Raises SampleError."""
        label = [] if self.labels is None else [int(self.labels[index])]
        return label + [values.load(index, height, width) for values in self.values.values()]


def open_source(source: Source, workers: int = 1, **options: Any) -> Samples:
    """List one split of a source. The keywords are `write`'s options. `workers` processes index archives."""
    parsed = parse_options(options)
    return select(find_split(source, parsed), parsed, workers)


def parse_options(options: Mapping[str, Any]) -> Options:
    known = [field.name for field in fields(Options)]
    if unknown := [name for name in options if name not in known]:
        raise ConfigError(f"A source has no option {unknown[0]!r}. Its options are {', '.join(known)}.")
    return Options(**options)


def select(found: Found, options: Options, workers: int) -> Samples:
    wanted, description = _class_list(options), found.split.description  # First, as listing can take minutes.
    listing = found.split.read(workers)
    if not listing.images.names:
        raise DatasetError(f"Found no images among the {description}.")
    labels, notes = None if options.no_labels else listing.labels, []
    if labels is None:
        if listing.complete:
            choose = None if wanted is None else partial(_wanted_labels, wanted, options=options)
            listing = listing.complete(found.training, choose)
        elif wanted is not None:
            raise ConfigError(f"--classes does not apply, since the {description} have no labels.")
        class_names = listing.classes.names if listing.labels is None else []
        chosen = np.flatnonzero(_in_part(listing.images, None, options))[: options.limit]
    else:
        classes, own_labels, title = listing.classes, labels, names.split_title(found.name)
        if training := found.training():
            classes, labels = number_by_training(listing, labels, training.classes(workers))
        elif found.name != "train" and not listing.numbered:
            notes.append(f"There is no training split here, so the labels number the {title} split's own classes.")
        class_names = classes.names
        if wanted is not None:
            kept = _wanted_labels(wanted, classes, options)
            class_names = [classes.names[label] for label in kept]
            labels = np.where(np.isin(labels, kept), np.searchsorted(kept, labels), _LEFT_OUT)
        if training and (unknown := labels == NOT_IN_TRAINING).any():
            listed = format_list(listing.classes.names[label] for label in np.unique(own_labels[unknown]))
            raise DatasetError(
                f"The {title} split ({description}) has classes that the training split ({training.description}) "
                f"lacks: {listed}. List the classes to use in a file, and give it as --classes."
            )
        chosen = np.flatnonzero(labels >= 0)
        if not len(chosen):
            raise DatasetError(f"No image among the {description} is of a class in {options.classes}.")
        chosen = chosen[_in_part(listing.images, labels, options)[chosen]]
        notes += label_notes(class_names, labels[chosen], found.name, chosen_by_user=wanted is not None)
        if options.limit is not None:
            chosen = chosen[_spread_over_classes(labels[chosen], options.limit)]
    split = found.name if options.val_fraction is None else options.split or "train"
    if not len(chosen):
        raise DatasetError(f"No class among the {description} has two images, so --val-fraction can hold out none.")
    notes = [*found.notes, *listing.notes, *listing.images.notes, *notes]
    rendering = options.rendering()
    rendering = rendering._replace(pixel_range=rendering.pixel_range or PixelRanges(listing.images, found.training))
    return Samples(
        split, found.format, options, listing.images, labels, chosen, class_names, listing.values, notes, rendering,
        listing.image_ids, listing.category_ids,
    )  # fmt: skip


def _in_part(images: Images, labels: np.ndarray | None, options: Options) -> np.ndarray:
    """Which images are on the wanted side of `val_fraction`."""
    if options.val_fraction is None:
        return np.ones(len(images.names), bool)
    return is_held_out(images.names, labels, options.val_fraction) == (options.split == "val")


def _class_list(options: Options) -> list[str] | None:
    if isinstance(options.classes, str | os.PathLike):
        return read_lines(Path(options.classes), options.encoding)
    return None if options.classes is None else [str(name) for name in options.classes]


def _wanted_labels(lines: list[str], classes: Classes, options: Options) -> list[int]:
    """Ascending, so that the new labels are those that a source of only these classes would get."""
    path = options.classes if isinstance(options.classes, str | os.PathLike) else "classes"
    known = {composed(name): label for name, label in classes.labels().items()}
    kept = set()
    for number, line in enumerate(map(composed, lines), 1):
        bare = line.strip().strip(",;\t| ").strip("\"'").strip().rstrip("/")
        wnid = re.match(r"n\d{8}\b(?!.*\bn\d{8})", bare)  # with a description, as in LOC_synset_mapping.txt
        readings = [line, line.strip(), bare, *([wnid[0]] if wnid else [])]
        label = next((known[reading] for reading in readings if reading in known), None)
        if label is not None:
            kept.add(label)
        elif bare and not bare.startswith("#") and (kept or bare.lower() not in _HEADINGS):
            near = difflib.get_close_matches(bare, known, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"They are {format_list(classes.names)}."
            raise ConfigError(
                f"{path}, line {number}: {bare!r:.80} is not one of the source's classes. {hint} Give one name a line."
            )
    if not kept:
        raise ConfigError(f"{path} names no classes. Give one name a line, such as {classes.names[0]}.")
    return sorted(kept)


def _spread_over_classes(labels: np.ndarray, limit: int) -> np.ndarray:
    """The first image of each class, then the second of each, and so on."""
    by_class = np.argsort(labels, kind="stable")
    place_in_class = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return np.sort(by_class[np.argsort(place_in_class, kind="stable")[:limit]])
