"""An image's objects from its annotations in COCO's JSON, with the habits of the tools that export it."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from ...._utils.text import format_list
from ....errors import DatasetError, SampleError
from ...annotations.objects import Object, Objects, Skeleton, flip_pairs
from ...annotations.outlines import Outline, RunLengths, bounds, expand, rectangle
from ...annotations.rotation import fits_by_reach
from ...files import Files
from ...listing import Size
from .document import HAS_BOX, HAS_KEYPOINTS, HAS_OUTLINE, IS_CROWD, Annotation, Document, Id, Image, Index, as_id

_FLAGS = {"mask": HAS_OUTLINE, "boxes": HAS_BOX, "keypoints": HAS_KEYPOINTS}
_FEWEST_POLYGON_NUMBERS = 6
_FARTHEST_VERTEX = 100  # in multiples of the image's size. pycocotools takes memory for every pixel of an edge.
_EXPORTERS = re.compile(r"label studio|fiftyone|cocodataset\.org|mscoco\.org|lvisdataset\.org", re.IGNORECASE)


class CocoObjects(Objects):
    def __init__(self, document: Document, entries: dict[Id, Image], images: Files) -> None:
        self.path, self.images, self._categories = document.path, images, document.categories
        self.names = [str(category.name) for category in self._categories]
        self.category_ids = [as_id(category.id) for category in self._categories]
        self._index = Index(document, [*entries])
        self._sizes = np.array([_stated_size(entry) for entry in entries.values()], np.int64)
        named = _EXPORTERS.search(document.info)
        self._exporter = "cvat" if self._index.is_from_cvat else named[0].lower() if named else None
        self._point_count = 0

    def signature(self) -> Iterable[bytes]:
        yield self._index.data

    def used(self) -> np.ndarray:
        return np.bincount(self._index.categories, minlength=len(self.names)) > 0

    def kinds(self, kept: np.ndarray, wanted: Sequence[str]) -> list[str]:
        flags = self._index.flags[kept[self._index.categories]]
        return [kind for kind, flag in _FLAGS.items() if (flags & flag).any()]

    def notes(self, kept: np.ndarray, kinds: Sequence[str]) -> list[str]:
        index, notes = self._index, []
        is_kept = kept[index.categories]
        if index.strays:
            strays = format_list(index.strays)
            notes.append(f"Warning: passed over the annotations of images that the file does not list: ids {strays}.")
        if set(kinds) - {"mask"} and (crowds := np.count_nonzero(index.flags[is_kept] & IS_CROWD)):
            if (index.flags & IS_CROWD).all():
                raise DatasetError(
                    f"Every object in {self.path} is marked as a crowd, so none would get a box. If they are single "
                    "objects, set their iscrowd to 0. Otherwise add --annotations mask."
                )
            in_mask = " They are in the mask." if "mask" in kinds else ""
            notes.append(f"Crowds (iscrowd) get no box or keypoints, as is usual for training: {crowds:,}.{in_mask}")
        if len(bare := np.setdiff1d(np.arange(len(self._sizes)), index.images[is_kept])):
            names = format_list(self.images.names[image] for image in bare)
            notes.append(f"Kept the images that have no annotations: {names}.")
        return notes

    def skeleton(self, kept: np.ndarray) -> Skeleton:
        kinds = {
            tuple(map(str, category.keypoints)): category.name
            for category, is_kept in zip(self._categories, kept, strict=True)
            if is_kept and category.keypoints and isinstance(category.keypoints, list)
        }
        if len({len(points) for points in kinds}) > 1 or len({tuple(flip_pairs(points)) for points in kinds}) > 1:
            raise DatasetError(
                f"In {self.path}, the categories {' and '.join(map(str, kinds.values()))} have different keypoints, "
                "and a file holds one kind. Choose with --classes, or leave keypoints out of --annotations."
            )
        if kinds:
            names = [*next(iter(kinds))]
        else:
            index = self._index
            first = index.annotation(int(np.argmax(kept[index.categories] & (index.flags & HAS_KEYPOINTS > 0))))
            names = [str(number) for number in range(max((bytes(first.keypoints).count(b",") + 1) // 3, 1))]
        self._point_count = len(names)
        return Skeleton(names, flip_pairs(names))

    def stated_size(self, index: int) -> Size | None:
        height, width = self._sizes[index].tolist()
        return (height, width) if height else None

    def fits_upright(self, index: int, stored: Size, upright: Size) -> bool | None:
        """Label Studio shows a photo upright, and states its stored size. CVAT and FiftyOne state the size they show.

        COCO's own annotations, and LVIS's on the same photos, ignore EXIF.
        """
        if self._exporter == "label studio":
            return True
        if stored == upright:
            return None if self._exporter is None else self._exporter in ("cvat", "fiftyone")
        reach = np.zeros(2)
        for one in map(self._index.annotation, self._index.of_image(index)):
            shape = self._decode(one, one.segmentation)
            if isinstance(shape, dict) and shape.get("size") in ([*stored], [*upright]):
                return shape["size"] == [*upright]
            if box := self._object(one, 0, *stored, "boxes").box if not isinstance(shape, dict) else None:
                reach = reach if one.attribute("rotation") else np.maximum(reach, box[2:])
        if (verdict := fits_by_reach(reach[0], reach[1], stored, upright)) is not None:
            return verdict
        if self.stated_size(index) == upright:
            return True
        return False if self.stated_size(index) == stored and self._exporter not in (None, "fiftyone") else None

    def is_upright(self, index: int, stored: Size, upright: Size) -> bool:
        if not self._index.of_image(index):  # Nothing can be misplaced.
            return True
        return super().is_upright(index, stored, upright)

    def load(self, index: int, height: int, width: int, kind: str, kept: np.ndarray) -> list[Object]:
        self.check_size(index, (height, width), self.path.name)
        return [
            self._object(self._index.annotation(number), category, height, width, kind)
            for number in self._index.of_image(index)
            if kept[category := int(self._index.categories[number])]
        ]

    def _object(self, one: Annotation, category: int, height: int, width: int, kind: str) -> Object:
        """CVAT gives a rotated box as it was before the rotation, with the angle among its attributes."""
        if kind == "keypoints":
            given = self._decode(one, one.keypoints)
            points = self._numbers(one, given, "keypoints", 3 * self._point_count).reshape(-1, 3) if given else None
            return Object(category, None, keypoints=points, is_crowd=one.is_crowd)
        box, rotated = self._box(one), None
        degrees = one.attribute("rotation") if isinstance(one.attribute("rotation"), int | float) else 0
        outline = self._outline(one, height, width) if kind != "boxes" or degrees or not box else None
        if box and degrees and not outline:
            rotated = self._polygons(one, [rectangle(box, degrees)[0]], height, width)
        if (degrees or not box) and (shape := outline or rotated):
            box = bounds(shape, height)
        return Object(category, box, outline, None, one.is_crowd, rotated)

    def _box(self, one: Annotation) -> list[float] | None:
        if not one.bbox:
            return None
        x, y, width, height = self._numbers(one, one.bbox, "bbox", 4).tolist()
        if min(width, height) < 0:
            raise self._fault(one, f"the bbox {one.bbox}, whose width or height is negative")
        return [x, y, x + width, y + height]

    def _outline(self, one: Annotation, height: int, width: int) -> Outline | None:
        """pycocotools trusts what it gets, so that is checked here."""
        shape = self._decode(one, one.segmentation) or []
        if isinstance(shape, dict):
            if shape.get("size") != [height, width]:
                raise self._fault(one, f"run lengths of the size {shape.get('size')}, not {[height, width]}")
            counts = shape.get("counts")
            lengths = self._numbers(one, expand(counts.encode()) if isinstance(counts, str) else counts, "run lengths")
            if lengths.sum() != height * width or lengths.min() < 0 or (lengths % 1).any():
                raise self._fault(one, "run lengths that do not add up to the image's pixels")
            return RunLengths(lengths.astype(np.int64))
        is_nested = isinstance(shape, list) and all(isinstance(part, list) for part in shape)
        return self._polygons(one, shape if is_nested else [shape], height, width)

    def _polygons(self, one: Annotation, parts: list[Any], height: int, width: int) -> Outline | None:
        polygons = [self._numbers(one, part, "polygon") for part in parts]
        if any(len(part) % 2 or (abs(part) > _FARTHEST_VERTEX * max(height, width)).any() for part in polygons):
            raise self._fault(one, "a polygon with an odd count of numbers, or with a vertex far outside the image")
        return [part for part in polygons if len(part) >= _FEWEST_POLYGON_NUMBERS] or None

    def _decode(self, one: Annotation, text: msgspec.Raw) -> Any:
        try:
            return msgspec.json.decode(text)
        except (ValueError, RecursionError) as error:
            raise self._fault(one, f"a value that cannot be read ({error})") from error

    def _numbers(self, one: Annotation, values: Any, what: str, count: int | None = None) -> np.ndarray:
        try:
            numbers = np.array(values, np.float64).reshape(-1)
        except (TypeError, ValueError, OverflowError):
            numbers = np.full(1, np.nan)
        if not np.isfinite(numbers).all() or count not in (None, len(numbers)):
            raise self._fault(one, f"the {what} {values!r:.60}, which is not {count or 'a list of'} numbers")
        return numbers

    def _fault(self, one: Annotation, problem: str) -> SampleError:
        return SampleError(f"its annotation {one.id} in {self.path.name} has {problem}")


def _stated_size(entry: Image) -> Size:
    """Zeros if there is none."""
    try:
        size = int(entry.height), int(entry.width)
    except (TypeError, ValueError, OverflowError):
        return 0, 0
    return size if min(size) > 0 and max(size) < 2**31 else (0, 0)
