"""What the user has said about a source, beyond where it is."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import ConfigError
from ..imaging.rendering import Rendering, parse_background, parse_range
from .holdout import check_fraction
from .names import split_name

ANNOTATIONS = ("mask", "boxes", "instances", "keypoints")
_FOR_PIXELS = ("upright", "background", "pixel_range")
_FOR_ALL_FORMATS = ("split", "format", "no_labels", "no_text", "classes", "limit", "val_fraction", "encoding")
_TYPES: dict[str, tuple[Any, str]] = {  # The command line sees to these itself.
    **dict.fromkeys(("split", "format", "encoding"), (str, "a name")),
    **dict.fromkeys(("image_column", "label_column", "text_column", "split_column"), (str, "a name")),
    **dict.fromkeys(("limit", "ignore_index"), (Integral, "a whole number")),
    **dict.fromkeys(
        ("upright", "no_labels", "no_text", "allow_missing_shards"), ((Integral, np.bool_), "True or False")
    ),
}


@dataclass
class Options:
    """Each attribute is the option of `write` that has its name, and takes what that takes."""

    split: str | None = None
    format: str | None = None
    no_labels: bool = False
    classes: str | os.PathLike[str] | Sequence[str] | None = None  # a file of names, or the names
    limit: int | None = None
    encoding: str | None = None
    upright: bool | None = None
    image_column: str | None = None
    label_column: str | None = None
    text_column: str | None = None
    images: Path | None = None
    masks: Path | None = None
    annotations: Sequence[str] | None = None
    ignore_index: int | None = None
    val_fraction: float | None = None
    split_column: str | None = None
    no_text: bool = False
    allow_missing_shards: bool = False
    background: str | Sequence[int] | None = "white"
    pixel_range: str | Sequence[float] | None = None
    colours: Path | None = None

    def __post_init__(self) -> None:
        for name, (kinds, wanted) in _TYPES.items():
            if (value := getattr(self, name)) is not None and not isinstance(value, kinds):
                raise ConfigError(f"--{name.replace('_', '-')} is {value!r}. Give {wanted}.")
        self.rendering()
        if self.no_text and self.text_column:
            raise ConfigError("--no-text and --text-column contradict each other. Give one of them.")
        self.split = split_name(self.split or "") or None
        if self.no_labels and self.label_column:
            raise ConfigError("--no-labels and --label-column contradict each other. Give one of them.")
        if self.val_fraction is not None:
            check_fraction(self.val_fraction)
            if self.split not in (None, "train", "val"):
                raise ConfigError(f"--val-fraction divides the training split into train and val, not {self.split}.")
        if self.limit is not None and self.limit < 1:
            raise ConfigError(f"--limit is {self.limit}. Give 1 or more.")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise ConfigError(f"--encoding is {self.encoding!r}. Give one such as cp1252 or shift_jis.") from None
        self.images, self.masks = _folder("--images", self.images), _folder("--masks", self.masks)
        self.colours = self.colours and Path(os.path.abspath(self.colours))
        if self.annotations is not None:
            given = self.annotations if isinstance(self.annotations, str) else ",".join(self.annotations)
            self.annotations = tuple(re.findall(r"[^\s,]+", given.lower().replace("masks", "mask")))
            if not self.annotations or set(self.annotations) - set(ANNOTATIONS):
                raise ConfigError(f"--annotations is {given!r}. Give any of {', '.join(ANNOTATIONS)}, with commas.")

    def rendering(self) -> Rendering:
        background = parse_background(self.background, "--background")
        return Rendering(background, parse_range(self.pixel_range, "--pixel-range"))

    def rendering_settings(self) -> dict[str, Any]:
        """Those that differ from their defaults, as JSON holds them."""
        defaults = Rendering()._asdict()
        return {
            name: list(value or ()) for name, value in self.rendering()._asdict().items() if value != defaults[name]
        }

    @property
    def names_columns(self) -> bool:
        return bool(self.image_column or self.label_column or self.text_column or self.split_column)

    def not_among(self, supported: Sequence[str]) -> list[str]:
        """The options that were given and would have no effect on a format with the `supported` ones."""
        given = [name for name, value in vars(self).items() if value is not None and value is not False]
        known = (*_FOR_ALL_FORMATS, *_FOR_PIXELS, *supported)
        return [f"--{name.replace('_', '-')}" for name in given if name not in known]


def _folder(option: str, given: str | os.PathLike[str] | None) -> Path | None:
    if given is not None and not os.path.isdir(given):
        raise ConfigError(f"{option} is {given}, which is not a folder.")
    return None if given is None else Path(os.path.abspath(given))
