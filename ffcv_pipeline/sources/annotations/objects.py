"""The objects in a split's images, whichever format lists them, and the numbering of their classes."""

import contextlib
import os
import re
import unicodedata
from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from ...errors import Error
from ..listing import Split
from .outlines import Outline
from .rotation import Annotations

BACKGROUND = "background"
LEFT_OUT = -1  # as a label
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
SplitT = TypeVar("SplitT", bound=Split)


class Object(NamedTuple):
    """In the pixels of the image as it is loaded. `outline` and `keypoints` may be None unless they were asked for."""

    category: int  # an index into `Objects.names`
    box: list[float] | None  # x1, y1, x2, y2
    outline: Outline | None = None
    keypoints: np.ndarray | None = None  # rows of x, y and visibility
    is_crowd: bool = False
    rotated_box: Outline | None = None  # what `box` encloses, if that is rotated


class Skeleton(NamedTuple):
    names: list[str]
    flip_pairs: list[tuple[int, int]]


class Objects(Annotations):
    """It holds no Python object for each annotation, since forked workers would come to copy them all.

    Attributes:
        path: What messages call the annotations.
        names: Of the split's own categories, without the background.
        category_ids: What the source calls each of them.
    """

    path: Path
    names: list[str]
    category_ids: Sequence[int | str]

    @abstractmethod
    def load(self, index: int, height: int, width: int, kind: str, kept: np.ndarray) -> list[Object]:
        """The objects of the `kept` categories, with what the field `kind` needs. Raises SampleError."""

    @abstractmethod
    def kinds(self, kept: np.ndarray, wanted: Sequence[str]) -> list[str]:
        """Which of "mask", "boxes" and "keypoints" there is anything for, given a flag for each category."""

    def used(self) -> np.ndarray:
        """For each category, whether any object may have it."""
        return np.ones(len(self.names), bool)

    def skeleton(self, kept: np.ndarray) -> Skeleton:
        """For a format that has keypoints."""
        raise NotImplementedError

    def notes(self, kept: np.ndarray, kinds: Sequence[str]) -> list[str]:
        return []


def training_split(find: Callable[[], Split | None], kind: type[SplitT]) -> SplitT | None:
    """The training split, if there is just one and it is in the same format."""
    with contextlib.suppress(Error):
        if isinstance(training := find(), kind):
            return training
    return None


def match_names(own: Sequence[str], training: Sequence[str]) -> np.ndarray:
    """The place of each name among the training split's, or LEFT_OUT. A repeated name is matched from the end."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(training):
        places.setdefault(unicodedata.normalize("NFC", name), []).append(place)
    result = np.empty(len(own), np.int64)
    for number in reversed(range(len(own))):
        left = places.get(unicodedata.normalize("NFC", own[number]), [LEFT_OUT])
        result[number] = left.pop() if len(left) > 1 else left[0]
    return result


def ids_from_names(names: Sequence[str]) -> list[int | str]:
    """For a format without image ids: each name without its extension, as a number if all are numbers."""
    stems = [os.path.splitext(name)[0] for name in names]
    short = [os.path.basename(stem) for stem in stems]
    if all(re.fullmatch(r"[0-9]{1,18}", stem) for stem in short) and len(set(map(int, short))) == len(short):
        return [*map(int, short)]
    return [*next((each for each in (short, stems) if len(set(each)) == len(each)), names)]


def flip_pairs(points: Sequence[str]) -> list[tuple[int, int]]:
    """By name: left_eye, LeftEye, L_Eye, leye, eyeL or eye_l_2, and the same with right or R."""
    places = {name.lower(): place for place, name in enumerate(points)}
    pairs: list[tuple[int, int]] = []
    for place, name in enumerate(points):
        ends = [at for word in _WORD.finditer(name) for at in (word.start(), word.end() - 1) if name[at] in "lL"]
        mirrors = [name.lower().replace("left", "right"), *(f"{name[:at]}r{name[at + 1 :]}".lower() for at in ends)]
        others = [places[mirror] for mirror in mirrors if mirror != name.lower() and mirror in places]
        if others and not {place, others[0]} & {point for pair in pairs for point in pair}:
            pairs.append((place, others[0]))
    return pairs
