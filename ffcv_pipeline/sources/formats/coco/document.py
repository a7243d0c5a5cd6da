"""COCO's JSON in little memory: the file's bytes, and where each image's annotations lie in them."""

import json
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...._utils.text import decode_text
from ....errors import DatasetError
from ...annotations.objects import BACKGROUND
from ...location import unreadable

Id = int | str
HAS_OUTLINE, HAS_BOX, HAS_KEYPOINTS, IS_CROWD = 1, 2, 4, 8
_NULL = msgspec.Raw(b"null")
_NUMBER = re.compile(rb"[0-9]")
_NOT_A_NUMBER = re.compile(r"(?<=[:,\[\s])(NaN|-?Infinity)(?=\s*[,\]}])")  # as Python's json writes them


class Image(msgspec.Struct, gc=False):
    id: Any = None
    file_name: Any = None
    coco_url: Any = None  # LVIS has only this.
    height: Any = None
    width: Any = None


class Category(msgspec.Struct):
    id: Any = None
    name: Any = None
    supercategory: Any = None
    keypoints: Any = None


class Annotation(msgspec.Struct, gc=False):
    """The long members stay as text until they are needed."""

    id: Any = "without an id"
    image_id: Any = None
    category_id: Any = None
    iscrowd: Any = None
    bbox: Any = None
    segmentation: msgspec.Raw = _NULL
    keypoints: msgspec.Raw = _NULL
    attributes: Any = None
    segments_info: msgspec.Raw = _NULL

    def attribute(self, name: str) -> Any:
        return self.attributes.get(name) if isinstance(self.attributes, dict) else None

    @property
    def is_from_cvat(self) -> bool:
        return self.attribute("occluded") is not None

    @property
    def is_crowd(self) -> bool:
        """CVAT sets iscrowd on whatever was painted with its brush, as COCO keeps run lengths for crowds."""
        if self.iscrowd in (None, 0, "0"):
            return False
        is_brushed = self.is_from_cvat and bytes(self.segmentation).startswith(b"{")
        return not is_brushed or bool(self.attribute("is_crowd"))


class _Lists(msgspec.Struct):
    images: list[Image]
    annotations: list[msgspec.Raw]
    categories: list[Category]
    info: Any = None


_decode_annotation = msgspec.json.Decoder(Annotation).decode


def as_id(value: Any) -> Id:
    """Some tools write an id as a number in one list and as text in another. pandas makes it a float."""
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    return int(value) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", str(value)) else str(value)


def has_numbers(text: msgspec.Raw) -> bool:
    return _NUMBER.search(text) is not None


class Document:
    """
    Attributes:
        categories: In the order of their ids, without one that only stands for the background or for all the others.
    """

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        self.data, self._lists = _parse(path, encoding)
        self.info = str(self._lists.info)
        listed = sorted(self._by_id(self._lists.categories, "categories").values(), key=_order_of)
        for place, category in enumerate(self._lists.categories):
            self._require(category.name, "name", "categories", place)
        self.categories = listed[1:] if listed and self._is_placeholder(listed[0], listed[1:]) else listed

    def images(self) -> dict[Id, Image]:
        for place, image in enumerate(self._lists.images):
            self._require(image.file_name or image.coco_url, "file_name", "images", place)
        if not self._lists.images:
            raise DatasetError(f"{self.path} lists no images.")
        return self._by_id(self._lists.images, "images")

    def annotations(self) -> Iterator[tuple[msgspec.Raw, Annotation]]:
        for place, text in enumerate(self._lists.annotations):
            try:
                one = _decode_annotation(text)
            except ValueError as error:
                raise DatasetError(f"{self.path}: item {place} of the annotations cannot be read ({error}).") from error
            if has_numbers(one.segments_info):
                raise DatasetError(f"{self.path} is panoptic. Give its PNGs as masks of class ids, with --masks.")
            self._require(one.image_id, "image_id", "annotations", place)
            self._require(one.category_id, "category_id", "annotations", place)
            yield text, one

    def _is_placeholder(self, first: Category, others: list[Category]) -> bool:
        """labelme lists the background. Roboflow lists the project's name, as the parent of the real categories."""
        is_parent = as_id(first.id) == 0 and any(other.supercategory == first.name for other in others)
        is_parent = is_parent and first.supercategory in (None, "", "none")
        if not is_parent and str(first.name).strip("_").lower() != BACKGROUND:
            return False
        key = as_id(first.id)
        return all(as_id(one.category_id) != key for _, one in self.annotations())

    def _by_id(self, entries: list[Any], title: str) -> dict[Id, Any]:
        found: dict[Id, Any] = {}
        for place, entry in enumerate(entries):
            self._require(entry.id, "id", title, place)
            if found.setdefault(as_id(entry.id), entry) != entry:
                raise DatasetError(f"{self.path} gives the id {entry.id} to two {title}. Give each its own.")
        return found

    def _require(self, value: Any, name: str, title: str, place: int) -> None:
        if value is None:
            raise DatasetError(f"{self.path}: item {place} of the {title} has no {name}. Mend or remove it.")


class Index:
    """The annotations by image, as arrays, which forked workers share. An annotation is parsed again when it is used.

    Attributes:
        images, categories, flags: For each annotation, with places in the document's lists in place of ids.
        strays: The annotations of images that are not listed, counted by the image's id.
    """

    def __init__(self, document: Document, image_ids: list[Id]) -> None:
        self.data = data = document.data
        image_of = {key: place for place, key in enumerate(image_ids)}
        self.category_of = {as_id(category.id): place for place, category in enumerate(document.categories)}
        self.strays, self.is_from_cvat = Counter[Id](), False
        rows, end = array("q"), 0
        for place, (text, one) in enumerate(document.annotations()):
            if (category := self.category_of.get(as_id(one.category_id))) is None:
                raise DatasetError(
                    f"{document.path}: item {place} of the annotations has the category_id {one.category_id}, which "
                    "is not among the categories. Add that category."
                )
            start = data.index(text, end)
            end = start + len(text)
            if (image := image_of.get(as_id(one.image_id))) is None:
                self.strays[as_id(one.image_id)] += 1
                continue
            self.is_from_cvat |= one.is_from_cvat
            flags = HAS_OUTLINE * has_numbers(one.segmentation) + HAS_KEYPOINTS * has_numbers(one.keypoints)
            rows.extend((image, category, flags + HAS_BOX * bool(one.bbox) + IS_CROWD * one.is_crowd, start, end))
        table = np.frombuffer(rows, np.int64).reshape(-1, 5)
        table = table[np.argsort(table[:, 0], kind="stable")]
        self.images, self.categories, self.flags, self._extents = table[:, 0], table[:, 1], table[:, 2], table[:, 3:]
        self._firsts = np.searchsorted(self.images, np.arange(len(image_ids) + 1))

    def annotation(self, number: int) -> Annotation:
        start, end = self._extents[number]
        return _decode_annotation(self.data[start:end])

    def of_image(self, index: int) -> range:
        return range(self._firsts[index], self._firsts[index + 1])


def _parse(path: Path, encoding: str | None) -> tuple[bytes, _Lists]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise unreadable(path, error) from error
    if encoding is None and json.detect_encoding(data) == "utf-8":
        try:
            return data, msgspec.json.decode(data, type=_Lists)
        except (ValueError, RecursionError):
            pass  # It gets a second try, as text.
    text = decode_text(data, path, encoding)
    del data  # Two copies of a large file are enough.
    text = _NOT_A_NUMBER.sub("null", text)
    data = text.encode(errors="replace")
    del text
    try:
        return data, msgspec.json.decode(data, type=_Lists)
    except msgspec.ValidationError as error:
        raise DatasetError(
            f"{path} does not have lists of images, annotations and categories, as COCO's instances_*.json and "
            f"person_keypoints_*.json have ({error}). Captions go in a CSV or JSON Lines table. For images alone, give "
            "their folder and --no-labels."
        ) from error
    except (ValueError, RecursionError) as error:
        raise DatasetError(
            f"{path} is not JSON ({error}). Download or export it again. "
            "A table with one object a line needs a name that ends in .jsonl."
        ) from error


def _order_of(category: Category) -> tuple[float, str]:
    key = str(as_id(category.id))
    return int(key) if re.fullmatch(r"-?[0-9]{1,18}", key) else float("inf"), key
