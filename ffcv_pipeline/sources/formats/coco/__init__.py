"""COCO's JSON: a list of images, a list of categories and a list of the objects in the images."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from ...._utils.text import decode_text, format_list
from ....errors import ConfigError, DatasetError
from ... import names
from ...files import Files, PathFinder
from ...listing import Classes, Listing, Match, Priority, Refused, Split
from ...location import Location, group_by_split, list_folder, unreadable
from ...options import Options
from .values import Annotated, values_of

OPTIONS = ("images", "annotations", "ignore_index")
BACKGROUND = "background"
_KINDS = ("instances", "person_keypoints")  # of COCO's own files, in the order of preference
_NOT_OBJECTS = ("captions", "image_info", "panoptic", "stuff")
_BYTES_TO_RECOGNISE = 1 << 20
_MOST_FILES_TRIED = 64  # More JSON files than this are one for each image.


def detect(location: Location, options: Options) -> Match | None:
    files = location.with_suffix(".json")
    if len(files) > _MOST_FILES_TRIED:
        files = [path for path in files if re.search("annotation|instances|coco", path.name.lower())]
    for folder in location.subfolders:
        if folder.name.lower() in ("annotations", "annotation"):
            files += list_folder(folder).with_suffix(".json")[:_MOST_FILES_TRIED]
    is_named = location.is_selection and len(files) == 1
    match: Match = {}
    for name, paths in group_by_split(files, options.split, location).items():
        paths = paths if is_named else _best(paths, options)
        if len(paths) > 1:
            error = ConfigError(
                f"{paths[0].parent} has several files of annotations: {format_list(path.name for path in paths)}. "
                "Give the one that you mean as the source."
            )
            match[name] = Refused(f"COCO annotations in {paths[0].parent}", error, Priority.FILES)
        elif paths and (name or is_named or options.format or not options.no_labels):
            match[name] = Coco(paths[0], name or location.split or "train", options)
    return match or None


def _is_coco(path: Path) -> bool:
    """By its two ends, since the whole may take half a minute to parse."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            ends = file.read(_BYTES_TO_RECOGNISE)
            file.seek(max(path.stat().st_size - _BYTES_TO_RECOGNISE, 0))
            ends += file.read()
    except OSError as error:
        raise unreadable(path, error) from error
    ends = ends.replace(b"\0", b"")  # UTF-16
    return b'"file_name"' in ends and (b'"categories"' in ends or b'"category_id"' in ends)


def _best(files: list[Path], options: Options) -> list[Path]:
    """Those of one split's files that are COCO's, and of the kind to read."""
    files = [path for path in files if not path.name.lower().startswith(_NOT_OBJECTS) and _is_coco(path)]
    for kind in _KINDS[:: -1 if "keypoints" in (options.annotations or ()) else 1]:
        if of_the_kind := [path for path in files if path.name.lower().startswith(kind)]:
            return of_the_kind
    return files


class Coco(Split):
    """Class 0 is the background, as torchvision's models expect. The categories follow in the order of their ids."""

    def __init__(self, path: Path, name: str, options: Options) -> None:
        self._file, self._name, self._options = path, name, options
        self.path, self.description = path.parent, f"COCO annotations ({path.name}) in {path.parent}"

    def read(self, workers: int) -> Listing:
        content = self._read()
        categories = sorted(self._by_id(content, "categories", ("name",)).values(), key=_order_of)
        if categories and str(categories[0]["name"]).strip("_").lower() == BACKGROUND:  # As labelme lists it.
            key = str(categories[0]["id"])
            if not any(str(one.get("category_id")) == key for one in content["annotations"] if isinstance(one, dict)):
                del categories[0]
        entries = self._by_id(content, "images", ("file_name",))
        if not entries:
            raise DatasetError(f"{self._file} lists no images.")
        given = [str(entry["file_name"]) for entry in entries.values()]
        images = PathFinder.best(given, self._folders(), self._file).files(given, self._file)
        objects, notes = self._objects(content["annotations"], entries, categories)
        annotated = [Annotated(entry, objects[key]) for key, entry in entries.items()]
        notes = [f"Found the images in {images.folder}.", *notes]

        def narrow(kept: Any) -> Listing:
            wanted = [categories[label - 1] for label in kept if label]
            ids = {str(category["id"]) for category in wanted}
            fewer = [
                Annotated(image.entry, [one for one in image.objects if str(one["category_id"]) in ids])
                for image in annotated
            ]
            return self._listing(images, fewer, wanted, notes)

        return Listing(images, None, _classes(categories), narrow=narrow)

    def _listing(self, images: Files, annotated: Any, categories: Any, notes: Any) -> Listing:
        values, about = values_of(annotated, categories, self._options, self._file)
        if bare := [name for name, image in zip(images.names, annotated, strict=True) if not image.objects]:
            about.append(f"Kept the images that have no annotations: {format_list(bare)}.")
        moved = [
            f"{category['name']} (id {category['id']}) is {label}"
            for label, category in enumerate(categories, 1)
            if str(category["id"]) != str(label)
        ]
        if moved:
            about.append(f"Class 0 is the background and the categories follow it without gaps: {format_list(moved)}.")
        return Listing(images, None, _classes(categories), notes=[*notes, *about], values=values)

    def _read(self) -> dict[str, Any]:
        try:
            content = json.loads(decode_text(self._file.read_bytes(), self._file, self._options.encoding))
        except OSError as error:
            raise unreadable(self._file, error) from error
        except DatasetError:
            raise
        except (ValueError, RecursionError) as error:
            raise DatasetError(
                f"{self._file} is not JSON ({error}). Download or export it again. "
                "A table with one object a line needs a name that ends in .jsonl."
            ) from error
        for key in ("images", "annotations", "categories"):
            if not isinstance(content, dict) or not isinstance(content.get(key), list):
                raise DatasetError(
                    f"{self._file} has no list of {key}, as COCO's instances_*.json and person_keypoints_*.json have. "
                    "Captions go in a CSV or JSON Lines table. For images alone, give their folder and --no-labels."
                )
        return content

    def _by_id(self, content: dict[str, Any], key: str, needed: tuple[str, ...]) -> dict[str, dict[str, Any]]:
        """Some tools write an id as a number in one list and as text in another."""
        found: dict[str, dict[str, Any]] = {}
        for place, entry in enumerate(content[key]):
            self._require(entry, ("id", *needed), key, place)
            if found.setdefault(str(entry["id"]), entry) != entry:
                raise DatasetError(f"{self._file} gives the id {entry['id']} to two {key}. Give each its own.")
        return found

    def _require(self, entry: Any, needed: tuple[str, ...], key: str, place: int) -> None:
        for name in needed:
            if not isinstance(entry, dict) or entry.get(name) is None:
                hint = " Give panoptic PNGs as masks of class ids, with --masks." * ("segments_info" in str(entry))
                raise DatasetError(f"{self._file}: item {place} of the {key} has no {name}. Mend or remove it.{hint}")

    def _objects(self, annotations: Any, entries: dict[str, Any], categories: Any) -> tuple[dict[str, Any], Any]:
        objects: dict[str, Any] = {key: [] for key in entries}
        known, strays = {str(category["id"]) for category in categories}, Counter[str]()
        for place, one in enumerate(annotations):
            self._require(one, ("image_id", "category_id"), "annotations", place)
            if str(one["category_id"]) not in known:
                raise DatasetError(
                    f"{self._file}: item {place} of the annotations has the category_id {one['category_id']}, which "
                    "is not among the categories. Add that category."
                )
            if (key := str(one["image_id"])) in objects:
                objects[key].append(one)
            else:
                strays[key] += 1
        warning = (
            f"Warning: passed over the annotations of images that the file does not list: ids {format_list(strays)}."
        )
        return objects, [warning] * bool(strays)

    def _folders(self) -> tuple[Path, ...]:
        """Beside the file or beside its folder: `train2017`, `images/train2017`, `images`, `data`, or no folder."""
        if self._options.images:
            return (self._options.images,)
        own = re.sub("^(" + "|".join(_KINDS) + ")_", "", self._file.stem)
        candidates = []
        for root in (self.path, self.path.parent) if "ann" in self.path.name.lower() else (self.path,):
            for folder in (root, root / "images", root / "data"):
                inner = list_folder(folder).subfolders if folder.is_dir() else []
                inner = [path for path in inner if path.name == own] + [
                    path for path in inner if names.mentions(path.name, self._name)
                ]
                candidates += [*inner, *(path / "images" for path in inner)]
            candidates += [root, root / "images", root / "data", root / "JPEGImages"]
        return tuple(candidates)


def _classes(categories: list[dict[str, Any]]) -> Classes:
    return Classes([BACKGROUND, *(str(category["name"]) for category in categories)])


def _order_of(category: dict[str, Any]) -> tuple[float, str]:
    key = str(category["id"])
    return int(key) if re.fullmatch(r"-?[0-9]+", key) else float("inf"), key
