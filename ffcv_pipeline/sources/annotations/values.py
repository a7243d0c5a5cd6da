"""From the objects in each image to its fields: a mask of classes, boxes, a mask for each box, and keypoints."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..._utils.changes import remark
from ..._utils.text import format_list
from ...errors import ConfigError, DatasetError
from ...fields import BoxesField, InstanceMasksField, KeypointsField, MaskField
from ...format.instances import Patch
from ..listing import Choose, Classes, Listing, Size, Values
from ..options import Options
from .objects import BACKGROUND, LEFT_OUT, Object, Objects, Skeleton, match_names
from .outlines import coco_tools, rasterise, rectangle

_NEEDS = {"mask": "mask", "boxes": "boxes", "instances": "mask", "keypoints": "keypoints"}
_TITLES = {"mask": "an outline", "boxes": "a box", "keypoints": "keypoints"}


def classes_of(names: Sequence[str]) -> Classes:
    """Class 0 is the background, as torchvision's models expect."""
    return Classes([BACKGROUND, *names])


def list_objects(objects: Objects, training: Classes | None, choose: Choose | None, options: Options) -> Listing:
    """The listing with its fields. Classes are numbered as in `training`, and `choose` may keep only some of them."""
    names, labels = _number(objects, training or classes_of(objects.names), choose)
    kept = labels != LEFT_OUT
    kinds, values, notes = _kinds(objects, kept, options), dict[str, Values](), []
    if "mask" in kinds:
        values["mask"] = _Mask(objects, labels, len(names), options.ignore_index)
    if "boxes" in kinds:
        values["boxes"] = _Boxes(objects, labels, numbered="keypoints" in kinds)
    if "instances" in kinds:
        values["instances"] = _Instances(objects, labels)
    if "keypoints" in kinds:
        values["keypoints"] = _Keypoints(objects, labels, skeleton := objects.skeleton(kept))
        notes.append(_describe_skeleton(skeleton))
    ids: list[int | str | None] = [None] * len(names)
    for category in np.flatnonzero(kept).tolist():
        ids[labels[category]] = objects.category_ids[category]
    notes += objects.notes(kept, kinds)
    if moved := [f"{names[n]} (id {key}) is {n}" for n, key in enumerate(ids) if key not in (None, n)]:
        notes.append(f"Class 0 is the background and the categories follow it without gaps: {format_list(moved)}.")
    return Listing(objects.images, None, Classes(names), notes=notes, values=values, category_ids=ids)


def _number(objects: Objects, classes: Classes, choose: Choose | None) -> tuple[list[str], np.ndarray]:
    """The names of the classes, and the label of each of the split's own categories."""
    labels = match_names(objects.names, classes.names[1:]) + 1  # 0 for those that the training split lacks
    if choose is None and (unknown := (labels == 0) & objects.used()).any():
        raise DatasetError(
            f"{objects.path} has classes that the training split lacks: "
            f"{format_list(objects.names[category] for category in np.flatnonzero(unknown))}. List the classes to use "
            "in a file, and give it as --classes."
        )
    kept = sorted({0, *(choose(classes) if choose else range(len(classes.names)))})
    labels = np.where(np.isin(labels, kept[1:]), np.searchsorted(kept, labels), LEFT_OUT)
    return [classes.names[label] for label in kept], labels


def _kinds(objects: Objects, kept: np.ndarray, options: Options) -> list[str]:
    """Those that were asked for, or else all that there is anything for, apart from instance masks."""
    wanted = [*(options.annotations or ())]
    present = objects.kinds(kept, [_NEEDS[kind] for kind in wanted])
    for kind in wanted:
        if _NEEDS[kind] not in present and not (kind == "boxes" and ("mask" in present or not present)):
            raise ConfigError(
                f"No object in {objects.path} has {_TITLES[_NEEDS[kind]]}. Leave {kind} out of --annotations."
            )
    kinds = wanted or present or ["boxes"]
    if options.ignore_index is not None and "mask" not in kinds:
        raise ConfigError("--ignore-index applies only to a mask, and none is written. Leave it out.")
    if "mask" in kinds or "instances" in kinds:
        coco_tools()  # Now, and not in each worker.
    return [*kinds, "boxes"] if "instances" in kinds else kinds


def _describe_skeleton(skeleton: Skeleton) -> str:
    names, pairs = skeleton
    if not pairs:
        return f"Each object has {len(names)} keypoints. No left-right pairs are known, so none swap in a flip."
    example = " and ".join(names[point] for point in pairs[0])
    return f"Each object has {len(names)} keypoints. Left and right swap in a flip, such as {example}."


class _FromObjects(Values):
    kind: str

    def __init__(self, objects: Objects, labels: np.ndarray) -> None:
        self._objects, self._labels, self._kept = objects, labels, labels != LEFT_OUT

    def load(self, index: int, height: int, width: int) -> Any:
        return self._make(self._objects.load(index, height, width, self.kind, self._kept), height, width)

    def is_upright(self, index: int, stored: Size, turned: Size) -> bool:
        return self._objects.is_upright(index, stored, turned)

    def signature(self) -> Iterable[bytes]:
        yield self._labels.astype("<i8").tobytes()
        yield from self._objects.signature()

    def modified(self) -> int:
        return self._objects.modified()

    @abstractmethod
    def _make(self, objects: list[Object], height: int, width: int) -> Any: ...


def _box_patch(one: Object, height: int, width: int) -> Patch:
    """The pixels in the box of an object that has no outline."""
    assert one.box is not None
    return rasterise(one.rotated_box or rectangle(np.clip(one.box, 0, (width, height) * 2).tolist()), height, width)


class _Mask(_FromObjects):
    """Where objects overlap, the smaller one is on top: a tie is seen on the person who wears it."""

    kind = "mask"

    def __init__(self, objects: Objects, labels: np.ndarray, class_count: int, ignore_index: int | None) -> None:
        super().__init__(objects, labels)
        self._dtype = np.uint8 if max(class_count, ignore_index or 0) <= np.iinfo(np.uint8).max else np.uint16
        self._ignored = np.iinfo(self._dtype).max if ignore_index is None else ignore_index
        self.field = MaskField(dtype=self._dtype, ignore_index=ignore_index)

    def _make(self, objects: list[Object], height: int, width: int) -> np.ndarray:
        layers = [(_box_patch(one, height, width), self._ignored) for one in objects if one.box and not one.outline]
        if layers:
            remark("Some objects in these images have no outline, so their boxes get the mask's ignore_index")
        outlined = [
            (rasterise(one.outline, height, width), self._labels[one.category]) for one in objects if one.outline
        ]
        layers += sorted(outlined, key=lambda layer: -np.count_nonzero(layer[0].pixels))
        mask = np.zeros((height, width), self._dtype)
        for patch, label in layers:
            mask[patch.window][patch.pixels] = label
        return mask


class _Boxes(_FromObjects):
    """x1, y1, x2, y2 and the class. If `numbered`, the object's place among the keypoints follows."""

    kind = "boxes"

    def __init__(self, objects: Objects, labels: np.ndarray, numbered: bool) -> None:
        super().__init__(objects, labels)
        self.field, self._columns = BoxesField(), 6 if numbered else 5

    def _make(self, objects: list[Object], height: int, width: int) -> np.ndarray:
        singles = [one for one in objects if not one.is_crowd]
        rows = [[*one.box, self._labels[one.category], place] for place, one in enumerate(singles) if one.box]
        if len(rows) < len(singles):
            remark("Warning: some objects in these images have neither a box nor an outline, and so get no box")
        return np.array(rows, np.float64).reshape(-1, 6)[:, : self._columns]


class _Instances(_FromObjects):
    kind, field = "instances", InstanceMasksField()

    def _make(self, objects: list[Object], height: int, width: int) -> list[Patch]:
        boxed = [one for one in objects if one.box and not one.is_crowd]
        if not all(one.outline for one in boxed):
            remark("Some objects in these images have no outline, so their instance masks fill their boxes")
        return [
            rasterise(one.outline, height, width) if one.outline else _box_patch(one, height, width) for one in boxed
        ]


class _Keypoints(_FromObjects):
    """x, y and COCO's visibility, for every point of every object that is no crowd."""

    kind = "keypoints"

    def __init__(self, objects: Objects, labels: np.ndarray, skeleton: Skeleton) -> None:
        super().__init__(objects, labels)
        self._count = len(skeleton.names)
        self.field = KeypointsField(flip_pairs=skeleton.flip_pairs, points_per_instance=self._count)

    def _make(self, objects: list[Object], height: int, width: int) -> np.ndarray:
        singles = [one for one in objects if not one.is_crowd]
        points = np.zeros((len(singles), self._count, 3))
        for rows, one in zip(points, singles, strict=True):
            if one.keypoints is not None:
                rows[:] = one.keypoints
        points[points[:, :, 2] == 0, :2] = np.nan
        return points.reshape(-1, 3)
