"""A folder for each class, or images at any depth without labels. A .txt file beside each image is its caption."""

import contextlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ..._utils.text import decode_text, format_list
from ...errors import DatasetError, SampleError
from ...fields import TextField
from .. import files, names
from ..listing import Classes, Extent, Listing, Match, Names, Priority, Refused, Split, Values, read, skipped_notes
from ..location import Location, list_folder
from ..options import Options

OPTIONS = ()
_TEXTS_TO_RECOGNISE = 8
_FEW_FOLDERS = 16
_ABOUT_IMAGES = re.compile(rf"^{names.ANNOTATION_FOLDER.pattern}$|(annots?|visuali[sz]ation|trimaps?)$", re.IGNORECASE)
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".xls", ".xlsx", ".parquet")
_DOCUMENTS = (".txt", ".md", ".csv", ".json", ".yaml", ".yml", ".xml", ".py", ".sh", ".zip", ".gz", ".ffcv", ".beton")


def detect(location: Location, options: Options) -> Match | None:
    folders = files.image_folders(location)
    of_named_images = sorted({name.partition("/")[0] for name in location.images if "/" in name})
    would_be_classes = [*dict.fromkeys([*folders, *(location.path / name for name in of_named_images)])]
    has_classes = bool(would_be_classes)
    if not (has_classes or location.images):
        return None
    doubt = (
        None if options.format else _why_not_classes(location, would_be_classes) or _why_not_selected_classes(location)
    )
    is_whole_split = location.split and not location.files and not any(map(files.is_generic, folders))
    priority = Priority.FILES if (len(folders) > 1 or (folders and is_whole_split)) and not doubt else Priority.FALLBACK
    if options.no_labels:
        return {None: Unlabelled(location, options, priority)}
    if not has_classes or (not options.format and all(_is_a_part(path, location) for path in folders) and folders):
        if not options.no_text and _has_captions(list_folder(folders[0]) if folders else location):
            return {None: Unlabelled(location, options, Priority.FALLBACK)}
        if not has_classes:
            return None
    if doubt:
        advice = "For images alone, add --no-labels. If the folders are the classes, add --format folders."
        return {None: Refused(f"folders in {location.path}", DatasetError(f"{doubt} {advice}"), Priority.NOT_CLASSES)}
    return {None: ClassFolders(location, options, folders, priority)}


class ClassFolders(Split):
    def __init__(self, location: Location, options: Options, folders: list[Path], priority: Priority) -> None:
        self._location, self._options, self._folders, self.priority = location, options, folders, priority
        self.description = f"class folders in {location.path}"

    def classes(self, workers: int) -> Classes:
        _refuse_incomplete(self._location)
        named = {name.partition("/")[0] for name in self._location.images if "/" in name}
        return Classes(sorted({*named, *(folder.name for folder in self._folders)}))

    def read(self, workers: int) -> Listing:
        classes, scans = self.classes(workers), _scan_each(self._location)
        top = scans.pop("")
        labels = np.repeat(np.arange(len(classes.names)), [scans[name].images.count(0) for name in classes.names])
        listing = _list(self._location.path, [top._replace(images=b""), *scans.values()], self._options)
        empty = [name for name, scan in scans.items() if not scan.images]
        notes = skipped_notes(
            {
                "folders that hold no images, and so are not classes and take no label": empty,
                "images that are in no class folder": Names(top.images),
            }
        )
        if inner := [folder for scan in scans.values() for folder in scan.folders if "/" in folder]:
            notes.append(f"Images in folders within a class's folder are of that class: {format_list(inner)}.")
        return replace(listing, labels=labels, classes=classes, notes=notes + listing.notes)


class Unlabelled(Split):
    def __init__(self, location: Location, options: Options, priority: Priority) -> None:
        self._location, self._options, self.priority = location, options, priority
        self.description = f"images without labels in {location.path}"

    def read(self, workers: int) -> Listing:
        root = self._location.path
        scans = [*_scan_each(self._location).values()] if self._location.is_selection else [files.scan(root)]
        return _list(root, scans, self._options)


def _list(root: Path, scans: list[files.Scan], options: Options) -> Listing:
    """With captions, if most images have one."""
    images = files.scanned_files(root, scans)
    texts = {name for scan in scans for name in scan.others if name.endswith(".txt")}
    if options.no_text or 2 * len(texts) <= len(images.names):
        return Listing(images)
    has_text = np.fromiter((_caption_of(name) in texts for name in images.names), bool, len(images.names))
    first = [root / _caption_of(images.names[index]) for index in np.flatnonzero(has_text)[:_TEXTS_TO_RECOGNISE]]
    if 2 * has_text.sum() <= len(has_text) or _are_numbers(first):
        return Listing(images)
    texts.intersection_update(map(_caption_of, images.names))
    scans = [scan._replace(others=[name for name in scan.others if name not in texts]) for scan in scans]
    images = files.scanned_files(root, scans)
    listing = Listing(images, values={"text": _CaptionFiles(images, has_text, options.encoding)})
    if without := [images.names[index] for index in np.flatnonzero(~has_text)]:
        listing.notes.append(f"These have no text, and get an empty one: {format_list(without)}.")
    return listing


class _CaptionFiles(Values):
    def __init__(self, images: files.Files, has_text: np.ndarray, encoding: str | None) -> None:
        self.field, self._images, self._has_text, self._encoding = TextField(), images, has_text, encoding

    def load(self, index: int, height: int, width: int) -> str:
        if not self._has_text[index]:
            return ""
        path = _caption_of(self._images.where(index))
        return decode_text(read(Extent(path), f"its caption {path}"), path, self._encoding).strip()

    def signature(self) -> Iterable[bytes]:
        return [self._status[0].astype("<i8").tobytes()]

    def modified(self) -> int:
        return self._status[1]

    @cached_property
    def _status(self) -> tuple[np.ndarray, int]:
        packed = Names.pack([*map(_caption_of, self._images.names)])
        return files.Files(Path(self._images.folder), Names(packed)).stat()


def _caption_of(image: str) -> str:
    return f"{image.rpartition('.')[0]}.txt"


def _has_captions(location: Location) -> bool:
    """Going by its first images."""
    found = sorted(set(map(_caption_of, location.images)).intersection(location.files))
    first = [location.path / name for name in found[:_TEXTS_TO_RECOGNISE]]
    return 2 * len(found) > len(location.images) and not _are_numbers(first)


def _are_numbers(texts: list[Path]) -> bool:
    """Whether the files hold rows of coordinates, as YOLO's labels do, or nothing."""
    with contextlib.suppress(SampleError):  # It is reported when its turn comes.
        return all(
            re.fullmatch(rb"\s*|[-+.\de]+([ ,\t]+[-+.\de]+){4}[-+.\de,\s]*", read(Extent(str(path)))) for path in texts
        )
    return False


def _scan_each(location: Location) -> dict[str, files.Scan]:
    """A scan of each subfolder in order, after one of the folder itself, which has the key ""."""
    root = location.path
    scans = files.scan_each(root, location.folders)
    if not location.is_selection:
        return {"": files.scan(root, recursive=False)} | scans
    named: dict[str, list[str]] = defaultdict(list, {"": []})
    for name in location.images:
        named[name.partition("/")[0] if "/" in name else ""].append(name)
    listed = {folder: files.Scan(Names.pack(images), [], [], [], []) for folder, images in named.items()}
    listed[""] = listed[""]._replace(others=[name for name in location.files if name.endswith(".txt")])  # captions
    return dict(sorted((listed | scans).items()))


def _why_not_classes(location: Location, folders: list[Path]) -> str | None:
    """Splits, or the images beside their annotations, would otherwise pass for classes."""
    # `freight_train` and `steam_train` mention one split between them, where splits would mention two.
    mentioned = [_splits_in(path.name) for path in folders]
    if all(mentioned) and len(set().union(*mentioned)) > 1:
        listed = format_list(path.name for path in folders)
        masks = ", and its masks as --masks" if any(_ABOUT_IMAGES.search(path.name) for path in folders) else ""
        return f"The folders in {location.path} look like splits, not classes: {listed}. Give one as the source{masks}."
    for path in folders:
        if not (names.IMAGE_FOLDER.fullmatch(path.name) or (len(folders) == 1 and files.is_generic(path))):
            continue
        inner = list_folder(path)
        if not inner.images and len(files.image_folders(inner, most=2)) > 1:
            return f"{path} looks like a folder of classes, not like a class. If it is one, give it as the source."
        beside = [name for name in location.folders if names.ANNOTATION_FOLDER.fullmatch(name)]
        if len(folders) == 1:
            beside += [name for name in location.files + inner.files if _is_a_table(name)]
        if beside:
            return (
                f"{path} is not a class: its labels seem to be in {format_list(beside)}. Give a table or COCO's JSON "
                "as the source, or name the masks with --masks."
            )
    if parts := [path.name for path in folders if _is_a_part(path, location)]:
        return f"These folders in {location.path} look like parts of a dataset, not classes: {format_list(parts)}."
    for about in [path for path in folders if _ABOUT_IMAGES.search(path.name)] if len(folders) < _FEW_FOLDERS else ():
        stems = [name.rpartition(".")[0] for name in list_folder(about).images]
        for path in (path for path in folders if not _ABOUT_IMAGES.search(path.name)):
            own = [name.rpartition(".")[0] for name in list_folder(path).images]
            if own and len(own) == len(stems) and all(map(str.startswith, stems, own)):
                return (
                    f"{about} has a file for each image in {path.name}, so they are not classes. Give {path} as the "
                    "source, and its masks as --masks."
                )
    return None


def _why_not_selected_classes(location: Location) -> str | None:
    """What a list or a pattern names may be several datasets, each with its own class folders."""
    if not location.is_selection:
        return None
    if any(name.count("/") == 1 for name in location.images):
        return None
    pairs = {tuple(name.split("/", 2)[:2]) for name in location.images if "/" in name}
    for path in location.subfolders:
        if (inner := list_folder(path)).images:
            return None
        pairs.update((path.name, name) for name in inner.folders)
    shared = sorted(name for name, count in Counter(name for _, name in pairs).items() if count > 1)
    if len(shared) < 2:
        return None
    return (
        f"The folders {format_list(sorted({top for top, _ in pairs}))} in {location.path} look like datasets, not "
        f"classes, as they share the subfolders {format_list(shared)}. Give one of them, or list all images in a table."
    )


def _is_a_part(folder: Path, location: Location) -> bool:
    """Whether it is named as a folder of any images is, or is one of img2dataset's numbered shards."""
    name = folder.name
    if names.IMAGE_FOLDER.fullmatch(name) or re.fullmatch(r"(shard|part|batch|chunk)\D?\d+", name, re.IGNORECASE):
        return True
    return name.isdecimal() and any((location.path / f"{name}{end}").exists() for end in (".parquet", "_stats.json"))


def _refuse_incomplete(location: Location) -> None:
    """A missing class would shift every later label."""
    root = location.path
    for path in (root / name for name in location.files if not name.lower().endswith(_DOCUMENTS)):
        if not path.exists():
            raise DatasetError(f"{path} is a link to {os.readlink(path)}, which is not there. Mend or remove it.")
    tars = location.with_suffix(".tar")
    if waiting := [tar.name for tar in tars if names.is_wnid(tar.stem) and tar.stem not in location.folders]:
        raise DatasetError(f"{root} is only partly unpacked. Unpack {format_list(waiting)} too.")
    if waiting := [name for name in location.images if "/" not in name and names.IMAGENET_IMAGE.match(name)]:
        raise DatasetError(
            f"{root} is only partly sorted into classes. Move {waiting[0]} and the like into their class folders too."
        )


def _splits_in(name: str) -> set[str]:
    """Those that it has as words or starts with, as CamVid's `trainannot` and pix2pix's `testA` do."""
    start = re.match(r"(train|val|test)(annot|[A-Z]$)", name)
    return (
        names.splits_mentioned(name)
        or {"test"} & set(re.findall("[a-z]+", name.lower()))
        or ({start[1]} if start else set())
    )


def _is_a_table(name: str) -> bool:
    return name.lower().endswith(_TABLES) or bool(re.search(r"(label|annotation).*\.(txt|mat|xml)$", name.lower()))
