"""Pascal VOC's XML: a file of boxes for each image, in a folder beside the images' or among them."""

import contextlib
import math
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple
from xml.parsers import expat

import numpy as np

from ..._utils.text import decode_text
from ...errors import DatasetError, SampleError
from .. import names
from ..annotations.objects import Object, Objects, ids_from_names, training_split
from ..annotations.outlines import bounds, rectangle
from ..annotations.pairs import by_stem, image_folders, paired, split_lists
from ..annotations.rotation import fits_by_reach, is_within
from ..annotations.values import classes_of, list_objects
from ..files import Files, all_files, holds_images, in_threads, scan
from ..listing import Choose, Classes, Listing, Match, Names, Size, Split, read
from ..location import Location, list_folder
from ..options import Options

OPTIONS = ("annotations",)
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FILES_TRIED = 4
_FILES_A_TASK = 256


def detect(location: Location, options: Options) -> Match | None:
    if options.no_labels and not options.format:
        return None
    if location.images and not location.is_selection and _holds_voc(location):
        return {None: Voc(location.path, location.path, options)}
    inner = location.subfolders
    images = image_folders(location)
    folders = [path for path in inner if names.ANNOTATION_FOLDER.fullmatch(path.name) or "xml" in path.name.lower()]
    if len(images) != 1 or not holds_images(images[0]):
        return None
    image_splits = {names.split_name(path.name): path for path in list_folder(images[0]).subfolders}
    for folder in map(list_folder, folders):
        if _holds_voc(folder):
            lists = split_lists(location.path / "ImageSets/Main")
            return {name: Voc(images[0], folder.path, options, path) for name, path in {None: None, **lists}.items()}
        splits = {names.split_name(path.name): path for path in folder.subfolders}
        match: Match = {
            name: Voc(image_splits[name], splits[name], options)
            for name in {"train", "val", "test", options.split or "train"} & set(splits) & set(image_splits)
            if _holds_voc(list_folder(splits[name]))
        }
        if match:
            return match
    return None


def _holds_voc(folder: Location) -> bool:
    for path in folder.with_suffix(".xml")[:_FILES_TRIED]:
        with contextlib.suppress(OSError), path.open("rb") if path.is_file() else contextlib.nullcontext() as file:
            start = file.read(4096).replace(b"\0", b"") if file else b""
            if b"<annotation>" in start or b"<annotation " in start:
                return True
    return False


class Voc(Split):
    """The classes are the names in the training split's folder of XML files, sorted. `members` lists the images."""

    def __init__(self, images: Path, folder: Path, options: Options, members: Path | None = None) -> None:
        self._images, self.folder, self._options, self._members = images, folder, options, members
        self.description = f"Pascal VOC annotations in {folder}" + (f", listed in {members.name}" if members else "")

    def classes(self, workers: int) -> Classes:
        return classes_of(_class_names(self._parse_all().values()))

    def read(self, workers: int) -> Listing:
        every, pages = all_files(self._images), self._parse_all()
        image_of, file_of = by_stem(every.names, self._images), by_stem([*pages], self.folder)
        stems, notes = paired(image_of, file_of, "XML file", self._members, self._options.encoding)
        if not stems:
            raise DatasetError(f"No image in {self._images} has an XML file in {self.folder}. That of a.jpg is a.xml.")
        own_notes = [note for note in every.notes if "not images" not in note]
        images = Files(self._images, Names(Names.pack([image_of[stem] for stem in stems])), own_notes)
        files = Files(self.folder, Names(Names.pack([file_of[stem] for stem in stems])))
        objects = _Boxes(images, files, [pages[name] for name in files.names], _class_names(pages.values()))

        def complete(find_training: Callable[[], Split | None], choose: Choose | None) -> Listing:
            training = training_split(find_training, Voc)
            classes = training.classes(workers) if training and training.folder != self.folder else None
            listing = list_objects(objects, classes, choose, self._options)
            ids = ids_from_names(images.names)
            return replace(listing, notes=notes, image_ids=ids, category_ids=None)  # The source has only names.

        return Listing(images, None, classes_of(objects.names), complete=complete)

    def _parse_all(self) -> dict[str, "_Page"]:
        found = [name for name in scan(self.folder).others if name.lower().endswith(".xml")]
        files = Files(self.folder, Names(Names.pack(found)))

        def parse(first: int) -> list[_Page]:
            return [
                _read_page(files, number, self._options.encoding)
                for number in range(len(found))[first:][:_FILES_A_TASK]
            ]

        pages = [page for some in in_threads(parse, range(0, len(found), _FILES_A_TASK)) for page in some]
        return dict(zip(found, pages, strict=True))


class _Page(NamedTuple):
    """One XML file. A row is x1, y1, x2, y2, a rotation, and the line of each of the four corners."""

    size: Size = (0, 0)
    names: Sequence[str] = ()
    rows: Sequence[Sequence[float]] = ()
    tool: str = ""
    fault: str | None = None


@dataclass
class _Element:
    """ElementTree's do not know their line."""

    tag: str
    line: int
    text: str = ""
    children: list["_Element"] = field(default_factory=list)

    def all(self, tag: str) -> list["_Element"]:
        return [child for child in self.children if child.tag == tag]

    def first(self, tag: str) -> "_Element":
        """An empty element if there is none."""
        return next(iter(self.all(tag)), _Element(tag, self.line))

    def number(self) -> float:
        with contextlib.suppress(ValueError):
            if math.isfinite(value := float(self.text)):
                return value
        raise ValueError(f"line {self.line}: <{self.tag}> must be a number, but is {self.text.strip()!r:.40}")


def _parse(content: bytes | str) -> _Element:
    parser, stack = expat.ParserCreate(), [_Element("", 1)]

    def start(tag: str, attributes: object) -> None:
        stack[-1].children.append(element := _Element(tag, parser.CurrentLineNumber))
        stack.append(element)

    def add_text(text: str) -> None:
        stack[-1].text += text

    parser.StartElementHandler, parser.EndElementHandler = start, lambda tag: stack.pop()
    parser.CharacterDataHandler, parser.buffer_text = add_text, True
    try:
        parser.Parse(content, True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        problem = expat.ErrorString(error.code) if isinstance(error, expat.ExpatError) else error
        raise ValueError(f"line {parser.ErrorLineNumber}: {problem}. If it is not UTF-8, name its --encoding") from None
    return stack[0].children[0]


def _read_page(files: Files, number: int, encoding: str | None) -> _Page:
    """A fault is kept until the image is used, since it may be of another split, or be skipped."""
    path = files.where(number)
    try:
        data = read(files.extent(number), f"its annotation {path}")
        root = _parse(decode_text(data, path, encoding) if encoding else data)
        if root.tag != "annotation":
            raise ValueError(f"line {root.line}: it starts with <{root.tag}>, not <annotation>")
        # The challenge's own files count pixels from 1, and include the last. Tools give edges, from 0.
        is_official = root.first("source").first("database").text.strip().startswith("The VOC20")
        objects = root.all("object")
        is_from_cvat = any(one.all("attributes") for one in objects)
        rows, tool = [_row(one, is_official) for one in objects], "voc" if is_official else "cvat" * is_from_cvat
        return _Page(
            _size(root.first("size")),
            [unicodedata.normalize("NFC", one.first("name").text.strip()) for one in objects],
            rows,
            tool,
        )
    except (SampleError, DatasetError) as error:
        return _Page(fault=str(error))
    except ValueError as error:
        return _Page(fault=f"{path}, {error}")


def _size(element: _Element) -> Size:
    with contextlib.suppress(ValueError):
        size = int(element.first("height").number()), int(element.first("width").number())
        return size if min(size) > 0 and max(size) < 2**31 else (0, 0)
    return 0, 0


def _row(one: _Element, counts_from_one: bool) -> list[float]:
    if not one.first("name").text.strip() or not one.all("bndbox"):
        raise ValueError(f"line {one.line}: an <object> needs a <name> and a <bndbox>")
    corners = [one.first("bndbox").first(tag) for tag in _CORNERS]
    x1, y1, x2, y2 = (corner.number() for corner in corners)
    if x2 < x1 or y2 < y1:
        low, high = corners[0::2] if x2 < x1 else corners[1::2]
        raise ValueError(f"line {high.line}: <{high.tag}> is less than <{low.tag}>")
    attributes = {each.first("name").text: each.first("value") for each in one.first("attributes").all("attribute")}
    degrees = attributes["rotation"].number() if "rotation" in attributes else 0
    return [x1 - counts_from_one, y1 - counts_from_one, x2, y2, degrees, *(corner.line for corner in corners)]


def _class_names(pages: Iterable[_Page]) -> list[str]:
    return sorted({name for page in pages for name in page.names})


class _Boxes(Objects):
    def __init__(self, images: Files, files: Files, pages: list[_Page], classes: list[str]) -> None:
        self.path, self.images, self.names, self.category_ids = Path(files.folder), images, classes, classes
        self._files, category_of = files, {name: category for category, name in enumerate(classes)}
        self._sizes = np.array([page.size for page in pages], np.int64)
        self._tools = np.array([page.tool for page in pages])
        self._faults = {index: page.fault for index, page in enumerate(pages) if page.fault}
        self._firsts = np.cumsum([0, *(len(page.rows) for page in pages)])
        self._rows = np.array([row for page in pages for row in page.rows], np.float64).reshape(-1, 9)
        self._categories = np.array([category_of[name] for page in pages for name in page.names], np.int64)

    def signature(self) -> Iterable[bytes]:
        yield repr(sorted(self._faults)).encode()
        yield from (each.astype("<f8").tobytes() for each in (self._sizes, self._firsts, self._rows, self._categories))

    def used(self) -> np.ndarray:
        return np.bincount(self._categories, minlength=len(self.names)) > 0

    def kinds(self, kept: np.ndarray, wanted: Sequence[str]) -> list[str]:
        return ["boxes"]

    def stated_size(self, index: int) -> Size | None:
        height, width = self._sizes[index].tolist()
        return (height, width) if height else None

    def fits_upright(self, index: int, stored: Size, upright: Size) -> bool | None:
        rows, tool = self._rows[self._firsts[index] : self._firsts[index + 1]], self._tools[index]
        if stored == upright:
            return {"cvat": True, "voc": False}.get(tool)
        right, bottom = rows[rows[:, 4] == 0, 2:4].max(axis=0, initial=0)
        if (verdict := fits_by_reach(right, bottom, stored, upright)) is not None:
            return verdict
        return self.stated_size(index) == upright if tool or self.stated_size(index) == upright else None

    def is_upright(self, index: int, stored: Size, upright: Size) -> bool:
        if self._firsts[index] == self._firsts[index + 1]:  # Nothing can be misplaced.
            return True
        return super().is_upright(index, stored, upright)

    def load(self, index: int, height: int, width: int, kind: str, kept: np.ndarray) -> list[Object]:
        if index in self._faults:
            raise SampleError(self._faults[index])
        path, objects = self._files.where(index), []
        self.check_size(index, (height, width), path)
        for number in range(self._firsts[index], self._firsts[index + 1]):
            row = self._rows[number].tolist()
            box, degrees, lines = row[:4], row[4], row[5:]
            for tag, value, side, line in zip(_CORNERS, box, (width, height) * 2, lines, strict=True):
                if not degrees and not is_within(value, side):
                    raise SampleError(
                        f"{path}, line {line:.0f}: <{tag}> is {value:g}, outside the image of {width} x {height} pixels"
                    )
            if kept[category := int(self._categories[number])]:
                objects.append(Object(category, bounds(rectangle(box, degrees), height) if degrees else box))
        return objects
