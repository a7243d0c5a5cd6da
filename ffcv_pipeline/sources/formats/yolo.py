"""Ultralytics' YOLO: a data.yaml that names the classes and the splits, and a text file of objects for each image."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ..._utils.text import decode_text, format_list
from ...errors import ConfigError, DatasetError, SampleError
from .. import names
from ..annotations.objects import Object, Objects, Skeleton, ids_from_names
from ..annotations.outlines import bounds
from ..annotations.values import classes_of, list_objects
from ..files import Files, PathFinder, all_files, read_lines
from ..listing import Choose, Classes, Listing, Match, Names, Priority, Refused, Size, Split, read
from ..location import Location, list_folder
from ..options import Options

OPTIONS = ("annotations", "ignore_index")
_LARGEST_CONFIG = 1 << 20
_MOST_CLASSES = 65535
_PROBES = 64
_SLACK = 0.01  # Exporters round, and let a box be dragged a little over the edge.
_NOTHING = ("", "~", "null", "None")


def detect(location: Location, options: Options) -> Match | None:
    if options.no_labels and not options.format:
        return None
    paths = [path for path in location.with_suffix(".yaml", ".yml") if _is_config(path)]
    paths = [path for path in paths if path.stem in ("data", "dataset")] or paths
    try:
        if len(paths) > 1:
            listed = format_list(path.name for path in paths)
            raise ConfigError(f"{location.path} has several of YOLO's files: {listed}. Give one as the source.")
        path, config = (paths[0], _read_config(paths[0], options)) if paths else _without_config(location, options)
    except (ConfigError, DatasetError) as error:
        refused = Refused(f"YOLO labels in {location.path}", error, Priority.OVERRIDES_FOLDERS)
        return dict.fromkeys((None, options.split or "train"), refused)
    if not paths and not config and _label_folders(location):
        problem = DatasetError(
            f"The annotations of {location.path} seem to be in labels/, as YOLO's are, but nothing names the classes. "
            "Give the data.yaml as the source, with --split, or put a classes.txt with one name a line beside images/."
        )
        return {None: Refused(f"YOLO labels in {location.path}", problem, Priority.UNUSABLE)}
    keys = [key for key in config if names.split_name(key) in ("train", "val", "test", options.split)]
    splits = {names.split_name(key): Yolo(path, config, key, options) for key in keys}
    if not paths and [*splits] == ["train"]:  # Such an export calls any images that.
        return {None: splits["train"]}
    is_meant = location.is_selection or options.format
    return {name: split for name, split in splits.items() if is_meant or not split.is_of_another_kind()} or None


def _is_config(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if path.is_file() and path.stat().st_size < _LARGEST_CONFIG:
            text = path.read_bytes().replace(b"\0", b"")  # UTF-16
            return all(re.search(rb"(?<![\w-])(%s)[\"']?\s*:" % keys, text) for keys in (b"names|nc", b"train|val"))
    return False


def _read_config(path: Path, options: Options) -> dict[str, Any]:
    """Every value stays text, so that the classes `no` and `007` keep their names."""
    try:
        config = yaml.load("\n".join(read_lines(path, options.encoding)), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise DatasetError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(config, dict):
        raise DatasetError(f"{path} has no keys such as train and names.")
    return {key: value for key, value in config.items() if value and value not in _NOTHING}


def _without_config(location: Location, options: Options) -> tuple[Path, dict[str, Any]]:
    """Label Studio exports images/, labels/ and classes.txt. CVAT and FiftyOne export Darknet's obj.names and lists."""
    path, splits = location.path / "obj.names", dict[str, str]()
    if path.name in location.files:
        lists = {names.split_name(each.stem): each.name for each in location.with_suffix(".txt")}
        splits = {"train": lists["images"]} if "images" in lists else lists
    elif "classes.txt" in location.files:
        path = location.path / "classes.txt"
        splits = {name or "train": f"images/{name}" for name in _label_folders(location)}
    if not splits:
        return path, {}
    return path, splits | {"names": [line.strip() for line in read_lines(path, options.encoding) if line.strip()]}


def _label_folders(location: Location) -> list[str]:
    """The folders with text files in labels/, if that lies beside images/. It is "" if they are in labels/ itself."""
    if not {"images", "labels"} <= set(location.folders):
        return []
    labels = list_folder(location.path / "labels")
    if labels.with_suffix(".txt") and not labels.images:
        return [""]
    return [path.name for path in labels.subfolders if list_folder(path).with_suffix(".txt")]


class Yolo(Split):
    """YOLO's class k gets the label k + 1, after the background. All splits share the one list of names."""

    priority = Priority.OVERRIDES_FOLDERS

    def __init__(self, path: Path, config: dict[str, Any], key: str, options: Options) -> None:
        self._file, self._config, self._key, self._options = path, config, key, options
        self.description = f"YOLO labels ({path.name}) in {path.parent}"

    def is_of_another_kind(self) -> bool:
        """A classifier's data.yaml names a folder of classes, and other programs' files have a section `train`."""
        given = self._config[self._key]
        with contextlib.suppress(DatasetError):
            if isinstance(given, str) and "images" not in given and (folder := self._resolve(given)).is_dir():
                inner = list_folder(folder)
                return "images" not in (*inner.folders, folder.parent.name) and not inner.images
        return isinstance(given, dict)

    def classes(self, workers: int) -> Classes:
        return classes_of(self._names())

    def read(self, workers: int) -> Listing:
        given, paths, notes = self._config[self._key], list[str](), list[str]()
        for entry in map(self._resolve, given if isinstance(given, list) else [given]):
            if entry.is_dir():
                found = all_files(entry)
                paths += [f"{entry}/{name}" for name in found.names]
                notes += [note for note in found.notes if "not images" not in note]
            else:
                paths += self._read_list(entry)
        if not paths:
            raise DatasetError(f"Found no images in {given}, which {self._file} gives as {self._key}.")
        paths = [*dict.fromkeys(paths)]
        root = os.path.commonpath({self._file.parent, *map(os.path.dirname, paths)})
        images = Files(Path(root), Names(Names.pack([path[len(root) :].lstrip("/") for path in paths])), notes)
        objects = _Labels(self._file, images, self._names(), self._points(), self._options.encoding)

        def complete(find_training: Callable[[], Split | None], choose: Choose | None) -> Listing:
            return replace(list_objects(objects, None, choose, self._options), image_ids=ids_from_names(images.names))

        return Listing(images, None, classes_of(objects.names), complete=complete)

    def _resolve(self, entry: object) -> Path:
        """A file often names the folders of another machine. Roboflow's paths start with a `..` too many."""
        here, parts = self._file.parent, re.split(r"[/\\]+", os.path.expanduser(str(entry)))
        root = os.path.expanduser(str(self._config.get("path", ""))).replace("\\", "/")
        whole = [folder / root / "/".join(parts) for folder in (here, here.parent, here / "datasets")]
        endings = [here.joinpath(*parts[first:]) for first in range(len(parts)) if parts[first] not in ("", "..")]
        is_absolute = parts[0] == "" or ":" in parts[0]
        endings = endings if is_absolute else endings[:1]
        if is_absolute and any(map(names.splits_mentioned, parts[-2:])):  # Without that name it would be all splits.
            endings = [path for path in endings if names.splits_mentioned(str(path.relative_to(here)))]
        for path in whole + endings if root or parts[0] != ".." else endings + whole:
            if os.path.exists(path):
                return Path(os.path.abspath(path))
        raise DatasetError(f"{self._file} gives {entry} as {self._key}, which is not in {here}. Correct that path.")

    def _read_list(self, path: Path) -> list[str]:
        """One image a line. CVAT starts each with a folder `data` that its export does not have."""
        lines = [line.strip().replace("\\", "/") for line in read_lines(path, self._options.encoding)]
        finders, found = [*map(PathFinder, (path.parent, self._file.parent, path.parent.parent))], []
        for number, line in enumerate(lines, 1):
            if line and not line.startswith("#"):
                inner = re.sub(r"^(.*/(?=images/)|data/)", "", line)
                hits = (
                    finder.folder / name for way in (line, inner) for finder in finders if (name := finder.find(way))
                )
                if (hit := next(hits, None)) is None:
                    raise DatasetError(
                        f"{path}, line {number}: there is no image {line!r:.200}. Add it, or remove the line."
                    )
                found.append(os.path.abspath(hit))
        return found

    def _names(self) -> list[str]:
        given, count = self._config.get("names"), str(self._config.get("nc", ""))
        if given is None and count.isdecimal() and int(count) < _MOST_CLASSES:
            return [str(number) for number in range(int(count))]
        if isinstance(given, dict) and set(given) == set(map(str, range(len(given)))):
            given = [given[str(number)] for number in range(len(given))]
        if not isinstance(given, list) or not all(isinstance(name, str) for name in given):
            raise DatasetError(
                f"{self._file}: names must be a list, or give a name to each number from 0, without gaps."
            )
        if count and count != str(len(given)):
            raise DatasetError(f"{self._file}: nc is {count}, but there are {len(given)} names. Correct one of them.")
        return given

    def _points(self) -> tuple[Skeleton, int] | None:
        """With the numbers that a point has in a label file."""
        if "kpt_shape" not in self._config:
            return None
        shape, mirror = self._numbers("kpt_shape"), self._numbers("flip_idx")
        if len(shape) != 2 or not 0 < shape[0] < 2**16 or shape[1] not in (2, 3):
            raise DatasetError(f"{self._file}: kpt_shape must be the number of points and then 2 or 3, as in [17, 3].")
        points = [*range(shape[0])]
        if mirror and (sorted(mirror) != points or [mirror[other] for other in mirror] != points):
            raise DatasetError(f"{self._file}: flip_idx must give each of the {shape[0]} points its mirror image.")
        return Skeleton([*map(str, points)], [pair for pair in enumerate(mirror) if pair[0] < pair[1]]), shape[1]

    def _numbers(self, key: str) -> list[int]:
        given = self._config.get(key, [])
        if not isinstance(given, list) or not all(re.fullmatch(r"[0-9]{1,9}", str(item)) for item in given):
            raise DatasetError(f"{self._file}: {key} is {given!r:.60}. Give a list of whole numbers.")
        return [*map(int, given)]


class _Labels(Objects):
    """An image's label file is read when the image is. Its coordinates are shares of the upright image's sides."""

    def __init__(
        self, path: Path, images: Files, classes: list[str], points: tuple[Skeleton, int] | None, encoding: str | None
    ) -> None:
        self.path, self.images, self.names, self.category_ids = path, images, classes, range(len(classes))
        self._points, self._encoding = points, encoding
        folders, found = dict[str, tuple[str, dict[str, str]]](), list[str]()
        self._file_of = np.full(len(images.names), -1)
        for index in range(len(images.names)):
            parent, name = os.path.split(images.where(index))
            folder, files = folders.get(parent) or folders.setdefault(parent, _label_files(parent))
            if own := files.get(os.path.splitext(name)[0]):
                self._file_of[index] = len(found)
                found.append(os.path.relpath(f"{folder}/{own}", images.folder))
        if not found and all(folder == parent or files for parent, (folder, files) in folders.items()):
            raise DatasetError(
                f"None of the images that {path} names has a label file. That of images/train/a.jpg is "
                "labels/train/a.txt. For images alone, give their folder and --no-labels."
            )
        self._files = Files(Path(images.folder), Names(Names.pack(found)))

    def stated_size(self, index: int) -> Size | None:
        return None

    def fits_upright(self, index: int, stored: Size, upright: Size) -> bool:
        return True  # Ultralytics applies EXIF rotation when it trains.

    @cached_property
    def _stat(self) -> tuple[np.ndarray, int]:
        return self._files.stat()

    def modified(self) -> int:
        return self._stat[1]

    def signature(self) -> Iterable[bytes]:
        yield self._files.names.data + repr(self._points).encode() + self._stat[0].astype("<i8").tobytes()
        for number in self._probes():
            with contextlib.suppress(SampleError):
                yield read(self._files.extent(number))

    def kinds(self, kept: np.ndarray, wanted: Sequence[str]) -> list[str]:
        if self._points:
            return ["boxes", "keypoints"]
        if wanted and "mask" not in wanted:
            return ["boxes"]
        for number in range(len(self._files.names)) if wanted else self._probes():
            with contextlib.suppress(SampleError):  # The run itself will report it.
                if any(len(words) > 6 for _, words in self._lines(number)):
                    return ["mask", "boxes"]
        return ["boxes"]

    def skeleton(self, kept: np.ndarray) -> Skeleton:
        assert self._points
        return self._points[0]

    def notes(self, kept: np.ndarray, kinds: Sequence[str]) -> list[str]:
        bare = [self.images.names[index] for index in np.flatnonzero(self._file_of < 0)]
        return [f"Kept the images without a label file, as having no objects: {format_list(bare)}."] if bare else []

    def load(self, index: int, height: int, width: int, kind: str, kept: np.ndarray) -> list[Object]:
        objects, number = [], int(self._file_of[index])
        for line, words in self._lines(number) if number >= 0 else ():
            try:
                objects.append(self._object(words, np.array([width, height])))
            except ValueError as error:
                raise SampleError(f"{self._files.where(number)}, line {line}: {error}") from None
        return [one for one in objects if kept[one.category]]

    def _probes(self) -> range:
        return range(0, len(self._files.names), len(self._files.names) // _PROBES + 1)

    def _lines(self, number: int) -> list[tuple[int, list[str]]]:
        path = self._files.where(number)
        data = read(self._files.extent(number), f"its label file {path}")
        text = decode_text(data, path, self._encoding, error_type=SampleError)  # type: ignore[arg-type]
        lines = enumerate(text.split("\n"), 1)
        return [(line, words) for line, content in lines if (words := content.partition("#")[0].split())]

    def _object(self, words: list[str], sides: np.ndarray) -> Object:
        """Raises ValueError."""
        try:
            category, numbers = float(words[0]), np.array(words[1:], np.float64)
        except ValueError:
            raise ValueError(
                f"{' '.join(words)!r:.60} is not numbers with spaces between them, such as 0 0.5 0.5 0.2 0.1"
            ) from None
        if not (category.is_integer() and 0 <= category < len(self.names)):
            raise ValueError(
                f"the class is {words[0]}, but {self.path.name} has the classes 0 to {len(self.names) - 1}"
            )
        count, each = (len(self._points[0].names), self._points[1]) if self._points else (0, 0)
        if not self._points and len(numbers) >= 6 and len(numbers) % 2 == 0:
            outline = [(_shares(numbers).reshape(-1, 2) * sides).reshape(-1)]
            return Object(int(category), bounds(outline, sides[1]), outline)
        if len(numbers) not in (4, 4 + count * each):
            other = f"{4 + count * each} with keypoints" if count else "x and y for each of 3 or more vertices"
            raise ValueError(f"{len(numbers)} numbers follow the class. Give 4 for a box, or {other}")
        centre, size = _shares(numbers[:4]).reshape(2, 2) * sides
        if size.min() < 0:
            raise ValueError("the width or the height is negative")
        box = [*(centre - size / 2), *(centre + size / 2)]
        return Object(
            int(category), box, keypoints=_keypoints(numbers[4:].reshape(-1, each), sides) if len(numbers) > 4 else None
        )


def _label_files(images: str) -> tuple[str, dict[str, str]]:
    """The folder of labels that goes with a folder of images, and the files there by their stems."""
    before, separator, after = f"{images}/".rpartition("/images/")
    folder = f"{before}/labels/{after}".rstrip("/")
    folder = folder if separator and os.path.isdir(f"{before}/labels") else images
    files = list_folder(Path(folder)).files if os.path.isdir(folder) else []
    return folder, {name[:-4]: name for name in files if name.lower().endswith(".txt")}


def _shares(numbers: np.ndarray) -> np.ndarray:
    if not (is_share := (numbers >= -_SLACK) & (numbers <= 1 + _SLACK)).all():
        raise ValueError(
            f"{numbers[~is_share][0]:g} is not between 0 and 1. Divide each x by the image's width, and each y by its "
            "height"
        )
    return numbers


def _keypoints(points: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Without a visibility, an absent point is negative or (0, 0)."""
    is_given = (points >= 0).all(axis=1) & points.any(axis=1) | np.isnan(points).any(axis=1)
    visibility = points[:, 2] if points.shape[1] == 3 else 2.0 * is_given
    if not (is_valid := (visibility >= 0) & (visibility <= 2)).all():
        raise ValueError(f"a keypoint's visibility is {visibility[~is_valid][0]:g}. Give 0, 1 or 2")
    _shares(points[visibility > 0, :2])
    return np.column_stack([points[:, :2] * sides, visibility])
