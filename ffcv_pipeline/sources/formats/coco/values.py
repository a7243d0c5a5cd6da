"""The mask, the boxes and the keypoints of an image, made in a worker from its objects in COCO's JSON."""

import re
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...._utils.changes import remark
from ...._utils.extras import require
from ....errors import ConfigError, DatasetError, SampleError
from ....fields import BoxesField, KeypointsField, MaskField
from ...listing import Values
from ...options import ANNOTATIONS, Options

_KEYS = {"mask": "segmentation", "boxes": "bbox", "keypoints": "keypoints"}
_FEWEST_POLYGON_NUMBERS = 6
_FARTHEST_VERTEX = 100  # in multiples of the image's size. pycocotools takes memory for every pixel of an edge.
_LEFT = re.compile(r"left|^l(?=[-_ A-Z])|(?<=[-_ ])l$", re.IGNORECASE)
_BYTES_A_READ = 1 << 20


class Annotated(NamedTuple):
    entry: dict[str, Any]  # from the list of images
    objects: list[dict[str, Any]]


def values_of(
    images: Sequence[Annotated], categories: Sequence[dict[str, Any]], options: Options, path: Path
) -> tuple[dict[str, Values], list[str]]:
    """The fields that were asked for, or else all that the file has anything for. Then what to tell the user."""
    objects = [one for image in images for one in image.objects]
    present = [kind for kind in ANNOTATIONS if any(one.get(_KEYS[kind]) for one in objects)]
    wanted = options.annotations or present or ["boxes"]
    if absent := [kind for kind in options.annotations or () if kind not in present]:
        raise ConfigError(
            f"No annotation in {path} has a {_KEYS[absent[0]]!r}. Leave {absent[0]} out of --annotations."
        )
    if options.ignore_index is not None and "mask" not in wanted:
        raise ConfigError("--ignore-index applies only to a mask, and none is written. Leave it out.")
    labels = {str(category["id"]): label for label, category in enumerate(categories, 1)}
    values: dict[str, Values] = {}
    if "mask" in wanted:
        values["mask"] = _Mask(images, labels, path, options.ignore_index)
    if "boxes" in wanted:
        values["boxes"] = _Boxes(images, labels, path, numbered="keypoints" in wanted)
    notes = []
    if "keypoints" in wanted:
        values["keypoints"] = keypoints = _Keypoints(images, labels, path, _point_names(categories, objects, path))
        notes.append(keypoints.note)
    if set(wanted) - {"mask"} and (crowds := sum(map(_is_crowd, objects))):
        in_mask = " They are in the mask." if "mask" in wanted else ""
        notes.append(f"Crowds (iscrowd) get no box or keypoints, as is usual for training: {crowds:,}.{in_mask}")
    return values, notes


def _is_crowd(one: dict[str, Any]) -> bool:
    return one.get("iscrowd") not in (None, 0, "0")


class _FromObjects(Values):
    def __init__(self, images: Sequence[Annotated], labels: dict[str, int], path: Path) -> None:
        self._images, self._labels, self._path = images, labels, path

    def size(self, index: int) -> tuple[int, int] | None:
        entry = self._images[index].entry
        try:
            size = int(entry["height"]), int(entry["width"])
        except (KeyError, TypeError, ValueError, OverflowError):
            return None
        return size if min(size) > 0 else None

    def load(self, index: int, height: int, width: int) -> np.ndarray:
        if (stated := self.size(index)) and stated != (height, width):
            raise SampleError(
                f"it is {width} x {height} pixels, but {self._path.name} says {stated[1]} x {stated[0]}, so its "
                "annotations would not fit"
            )
        return self._make(self._images[index].objects, height, width)

    def signature(self) -> Iterable[bytes]:
        with self._path.open("rb") as file:
            yield from iter(lambda: file.read(_BYTES_A_READ), b"")

    @abstractmethod
    def _make(self, objects: list[dict[str, Any]], height: int, width: int) -> np.ndarray: ...

    def _label(self, one: dict[str, Any]) -> int:
        return self._labels[str(one["category_id"])]

    def _fault(self, one: dict[str, Any], problem: str) -> SampleError:
        return SampleError(f"its annotation {one.get('id', 'without an id')} in {self._path.name} has {problem}")

    def _numbers(self, one: dict[str, Any], values: Any, what: str, count: int | None = None) -> np.ndarray:
        try:
            numbers = np.array(values, np.float64).reshape(-1)
        except (TypeError, ValueError):
            numbers = np.full(1, np.nan)
        if not np.isfinite(numbers).all() or count not in (None, len(numbers)):
            raise self._fault(one, f"the {what} {values!r:.60}, which is not {count or 'a list of'} numbers")
        return numbers


class _Boxes(_FromObjects):
    """x1, y1, x2, y2 and the class. If `numbered`, the object's place among the keypoints follows."""

    def __init__(self, images: Sequence[Annotated], labels: dict[str, int], path: Path, numbered: bool) -> None:
        super().__init__(images, labels, path)
        self.field, self._columns = BoxesField(), 6 if numbered else 5

    def _make(self, objects: list[dict[str, Any]], height: int, width: int) -> np.ndarray:
        rows = []
        for place, one in enumerate(one for one in objects if not _is_crowd(one)):
            if not one.get("bbox"):
                remark("Warning: some objects in these images have no bbox, and so get no box")
                continue
            x, y, box_width, box_height = self._numbers(one, one["bbox"], "bbox", 4)
            if min(box_width, box_height) < 0:
                raise self._fault(one, f"the bbox {one['bbox']}, whose width or height is negative")
            rows.append((x, y, x + box_width, y + box_height, self._label(one), place))
        return np.array(rows, np.float64).reshape(-1, 6)[:, : self._columns]


class _Keypoints(_FromObjects):
    """x, y and COCO's visibility, for every point of every object that is no crowd."""

    def __init__(self, images: Sequence[Annotated], labels: dict[str, int], path: Path, points: list[str]) -> None:
        super().__init__(images, labels, path)
        pairs, self._count = _flip_pairs(points), len(points)
        self.field = KeypointsField(flip_pairs=pairs, points_per_instance=len(points))
        self.note = f"Each object has {len(points)} keypoints. " + (
            f"Left and right swap in a flip, such as {points[pairs[0][0]]} and {points[pairs[0][1]]}."
            if pairs
            else "Their names tell no left-right pairs, so none swap in a flip."
        )

    def _make(self, objects: list[dict[str, Any]], height: int, width: int) -> np.ndarray:
        objects = [one for one in objects if not _is_crowd(one)]
        points = np.zeros((len(objects), self._count * 3))
        for row, one in zip(points, objects, strict=True):
            if one.get("keypoints"):
                row[:] = self._numbers(one, one["keypoints"], "keypoints", len(row))
        points = points.reshape(-1, 3)
        points[points[:, 2] == 0, :2] = np.nan
        return points


def _point_names(categories: Sequence[dict[str, Any]], objects: list[dict[str, Any]], path: Path) -> list[str]:
    kinds = {
        tuple(map(str, category["keypoints"])): category["name"] for category in categories if category.get("keypoints")
    }
    if len({len(points) for points in kinds}) > 1 or len({tuple(_flip_pairs(points)) for points in kinds}) > 1:
        raise DatasetError(
            f"In {path}, the categories {' and '.join(map(str, kinds.values()))} have different keypoints, and a file "
            "holds one kind. Choose with --classes, or leave keypoints out of --annotations."
        )
    if kinds:
        return [*next(iter(kinds))]
    first = next(one["keypoints"] for one in objects if one.get("keypoints"))
    return [str(number) for number in range(max(len(first) // 3 if isinstance(first, list) else 0, 1))]


def _flip_pairs(points: Sequence[str]) -> list[tuple[int, int]]:
    """By name: left_eye and right_eye, LeftEye and RightEye, L_Eye and R_Eye, eye_l and eye_r."""
    places = {name.lower(): place for place, name in enumerate(points)}
    pairs = []
    for place, name in enumerate(points):
        mirrored = _LEFT.sub(lambda match: "right" if len(match[0]) > 1 else "r", name, count=1).lower()
        if mirrored != name.lower() and mirrored in places:
            pairs.append((place, places[mirrored]))
    return pairs


class _Mask(_FromObjects):
    """Where objects overlap, the smaller one is on top: a tie is seen on the person who wears it."""

    def __init__(self, images: Sequence[Annotated], labels: dict[str, int], path: Path, ignore: int | None) -> None:
        super().__init__(images, labels, path)
        self._tools = require("pycocotools.mask", "coco", "Writing a mask (which `--annotations boxes` leaves out)")
        self._dtype = np.uint8 if max(len(labels) + 1, ignore or 0) <= np.iinfo(np.uint8).max else np.uint16
        self.field = MaskField(dtype=self._dtype, ignore_index=ignore)

    def _make(self, objects: list[dict[str, Any]], height: int, width: int) -> np.ndarray:
        shapes = [(runs, self._label(one)) for one in objects if (runs := self._runs(one, height, width))]
        mask = np.zeros((height, width), self._dtype, order="F")  # pycocotools goes down the columns.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of its own use of NumPy
            for runs, label in sorted(shapes, key=lambda shape: -int(self._tools.area(shape[0]))):
                mask[self._tools.decode(runs).view(bool)] = label
        return np.ascontiguousarray(mask)

    def _runs(self, one: dict[str, Any], height: int, width: int) -> dict[str, Any] | None:
        """The object's pixels as compressed run lengths. pycocotools trusts what it gets, so that is checked first."""
        shape = one.get("segmentation") or []
        if isinstance(shape, dict):
            if shape.get("size") != [height, width]:
                raise self._fault(one, f"run lengths of the size {shape.get('size')}, not {[height, width]}")
            counts = shape.get("counts")
            lengths = self._numbers(one, _expand(counts) if isinstance(counts, str) else counts, "run lengths")
            if lengths.sum() != height * width or lengths.min() < 0 or (lengths % 1).any():
                raise self._fault(one, "run lengths that do not add up to the image's pixels")
            plain = {"size": [height, width], "counts": lengths.astype(np.int64).tolist()}
            return self._tools.frPyObjects(plain, height, width)
        is_nested = isinstance(shape, list) and all(isinstance(part, list) for part in shape)
        polygons = [self._numbers(one, part, "polygon") for part in (shape if is_nested else [shape])]
        if any(len(part) % 2 or (abs(part) > _FARTHEST_VERTEX * max(height, width)).any() for part in polygons):
            raise self._fault(one, "a polygon with an odd count of numbers, or with a vertex far outside the image")
        whole = [part.tolist() for part in polygons if len(part) >= _FEWEST_POLYGON_NUMBERS]
        if not whole:
            remark("Warning: some objects in these images have no outline, and so are background in the mask")
            return None
        return self._tools.merge(self._tools.frPyObjects(whole, height, width))


def _expand(counts: str) -> list[int]:
    """The lengths in COCO's compressed form, which pycocotools decodes only together with the pixels.

    A character holds 5 bits of a signed number, lowest first, and a flag that more follow. From the fourth on, a
    number is the difference from the length before the last.
    """
    lengths: list[int] = []
    value = shift = 0
    for character in counts:
        bits = ord(character) - ord("0")
        value |= (bits & 0x1F) << min(shift, 64)
        shift += 5
        if not bits & 0x20:
            value -= (1 << min(shift, 64)) if bits & 0x10 else 0
            lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
            value = shift = 0
    return lengths
