"""COCO's JSON: a list of images, a list of categories and a list of the objects in the images."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from ...._utils.text import format_list
from ....errors import ConfigError, DatasetError
from ... import names
from ...annotations.objects import training_split
from ...annotations.values import classes_of, list_objects
from ...files import Files, PathFinder
from ...listing import Choose, Classes, Listing, Match, Priority, Refused, Split
from ...location import Location, group_by_split, list_folder, unreadable
from ...options import Options
from .document import Document
from .objects import CocoObjects

OPTIONS = ("images", "annotations", "ignore_index")
_KINDS = ("instances", "person_keypoints")  # of COCO's own files, in the order of preference
_NOT_OBJECTS = ("captions", "image_info", "panoptic", "stuff")
_BYTES_TO_RECOGNISE = 1 << 20
_MOST_FILES_TRIED = 64  # More JSON files than this are one for each image.
_PATHS_TO_TRY = 32
_SERVER = re.compile(r"\w\w+://|/data/")
_FOREIGN = re.compile(r"\w\w+://|/|\\|\.\.|[a-zA-Z]:|data/(upload|local-files)/")  # starts a path of another machine
_SPLIT = re.compile(r"(?<![a-z])(validation|valid|minival|val|test|dev|training|train)(?![a-z])", re.IGNORECASE)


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
    return (b'"file_name"' in ends or b'"coco_url"' in ends) and (b'"categories"' in ends or b'"category_id"' in ends)


def _best(files: list[Path], options: Options) -> list[Path]:
    """Those of one split's files that are COCO's, and of the kind to read."""
    files = [path for path in files if not path.name.lower().startswith(_NOT_OBJECTS) and _is_coco(path)]
    for kind in _KINDS[:: -1 if "keypoints" in (options.annotations or ()) else 1]:
        if of_the_kind := [path for path in files if path.name.lower().startswith(kind)]:
            return of_the_kind
    return files


class Coco(Split):
    """The categories are numbered in the order of their ids in the training split."""

    def __init__(self, path: Path, name: str, options: Options) -> None:
        self.file, self._name, self._options = path, name, options
        self.path, self.description = path.parent, f"COCO annotations ({path.name}) in {path.parent}"

    def classes(self, workers: int) -> Classes:
        return classes_of([str(category.name) for category in Document(self.file, self._options.encoding).categories])

    def read(self, workers: int) -> Listing:
        document = Document(self.file, self._options.encoding)
        entries = document.images()
        images = self._find([str(entry.file_name or entry.coco_url) for entry in entries.values()])
        objects, image_ids = CocoObjects(document, entries, images), [*entries]

        def complete(find_training: Callable[[], Split | None], choose: Choose | None) -> Listing:
            training, notes = self._training(find_training), [f"Found the images in {images.folder}."]
            if not training and self._name != "train":
                notes.append("Found no training split to go with this one, so the labels number its own categories.")
            listing = list_objects(objects, training.classes(workers) if training else None, choose, self._options)
            return replace(listing, notes=notes + listing.notes, image_ids=image_ids)

        return Listing(images, None, classes_of(objects.names), complete=complete)

    def _training(self, find: Callable[[], Split | None]) -> "Coco | None":
        """One folder may hold several datasets, such as COCO of two years, its keypoints and LVIS."""
        if self._name == "train":
            return None
        sibling = self.file.with_name(_SPLIT.sub("train", self.file.name))
        if sibling != self.file and sibling.is_file():
            return Coco(sibling, "train", self._options)
        training = training_split(find, Coco)
        if training and training.path == self.path:
            ours, theirs = (_SPLIT.split(path.name.lower())[0] for path in (self.file, training.file))
            return training if ours == theirs else None
        return training

    def _find(self, paths: list[str]) -> Files:
        """In the folder that has most of them, by their whole paths if possible and else by the ends of those."""
        tried, finders = paths[:: -(-len(paths) // _PATHS_TO_TRY)], [*map(PathFinder, self._folders())]
        are_foreign = not any(finder.find(path) for finder in finders for path in tried)

        def found(finder: PathFinder, some: Sequence[str]) -> list[str | None]:
            ways = (_endings(path) if are_foreign or _FOREIGN.match(path) else [path] for path in some)
            return [next(filter(finder.find, endings), None) for endings in ways]

        def score(finder: PathFinder) -> tuple[int, int]:
            hits = [*filter(None, found(finder, tried))]
            return len(hits), sum(hit.count("/") for hit in hits)

        best = max(finders, key=score)
        if not score(best)[0]:
            raise DatasetError(
                f"The images that {self.file} names, such as {paths[0]!r:.200}, are not in {finders[0].folder}. "
                "Add --images with the folder that holds them."
            )
        shortened, owners = [hit or path for hit, path in zip(found(best, paths), paths, strict=True)], dict[str, str]()
        for short, path in zip(shortened, paths, strict=True):
            if owners.setdefault(short, path) != path:
                raise DatasetError(
                    f"{self.file} names both {owners[short]!r:.200} and {path!r:.200}, but there is only "
                    f"{best.folder / short}. Put the images in the folders that tell them apart."
                )
        return best.files(shortened, self.file)

    def _folders(self) -> tuple[Path, ...]:
        """Beside the file or beside its folder: `train2017`, `images/train2017`, `images`, `data`, or no folder."""
        if self._options.images:
            return (self._options.images,)
        own = re.sub("^(" + "|".join(_KINDS) + ")_", "", self.file.stem)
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


def _endings(path: str) -> list[str]:
    """The path, and then ever less of it. A tool's server has its own folders, and escapes and signs its URLs."""
    local = unquote(re.sub(r"^.*\?d=|\?.*", "", path)) if _SERVER.match(path) or "?d=" in path else path
    parts = re.split(r"[/\\]+", local)
    return [path, *("/".join(parts[first:]) for first in range(len(parts)) if parts[first] not in ("", ".."))]
