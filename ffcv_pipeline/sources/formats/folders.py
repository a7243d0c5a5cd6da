"""A folder for each class or, with --no-labels, images at any depth."""

import os
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from ..._utils.text import format_list
from ...errors import DatasetError
from .. import files, names
from ..listing import Classes, Listing, Match, Names, Priority, Refused, Split, skipped_notes
from ..location import Location, list_folder
from ..options import Options

OPTIONS = ()
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".xls", ".xlsx", ".parquet")
_DOCUMENTS = (".txt", ".md", ".csv", ".json", ".yaml", ".yml", ".xml", ".py", ".sh", ".zip", ".gz", ".ffcv", ".beton")


def detect(location: Location, options: Options) -> Match | None:
    folders = files.image_folders(location)
    if not (folders or any(options.no_labels or "/" in name for name in location.images)):
        return None
    doubt = None if options.format else _why_not_classes(location, folders)
    is_whole_split = location.split and not location.files and not any(map(files.is_generic, folders))
    priority = Priority.FILES if (len(folders) > 1 or (folders and is_whole_split)) and not doubt else Priority.FALLBACK
    if options.no_labels:
        return {None: Unlabelled(location, priority)}
    if doubt:
        advice = "For images alone, add --no-labels. If the folders are the classes, add --format folders."
        return {None: Refused(f"folders in {location.path}", DatasetError(f"{doubt} {advice}"), Priority.NOT_CLASSES)}
    return {None: ClassFolders(location, folders, priority)}


class ClassFolders(Split):
    def __init__(self, location: Location, folders: list[Path], priority: Priority) -> None:
        self._location, self._folders, self.priority = location, folders, priority
        self.description = f"class folders in {location.path}"

    def classes(self, workers: int) -> Classes:
        _refuse_incomplete(self._location)
        named = {name.partition("/")[0] for name in self._location.images if "/" in name}
        return Classes(sorted({*named, *(folder.name for folder in self._folders)}))

    def read(self, workers: int) -> Listing:
        classes, scans = self.classes(workers), _scan_each(self._location)
        top = scans.pop("")
        labels = np.repeat(np.arange(len(classes.names)), [scans[name].images.count(0) for name in classes.names])
        images = files.scanned_files(self._location.path, [top._replace(images=b""), *scans.values()])
        empty = [name for name, scan in scans.items() if not scan.images]
        notes = skipped_notes(
            {
                "folders that hold no images, and so are not classes and take no label": empty,
                "images that are in no class folder": Names(top.images),
            }
        )
        if inner := [folder for scan in scans.values() for folder in scan.folders if "/" in folder]:
            notes.append(f"Images in folders within a class's folder are of that class: {format_list(inner)}.")
        return Listing(images, labels, classes, notes=notes)


class Unlabelled(Split):
    def __init__(self, location: Location, priority: Priority) -> None:
        self._location, self.priority = location, priority
        self.description = f"images without labels in {location.path}"

    def read(self, workers: int) -> Listing:
        root = self._location.path
        scans = [*_scan_each(self._location).values()] if self._location.is_selection else [files.scan(root)]
        return Listing(files.scanned_files(root, scans))


def _scan_each(location: Location) -> dict[str, files.Scan]:
    """A scan of each subfolder in order, after one of the folder itself, which has the key ""."""
    root = location.path
    scans = dict(
        zip(location.folders, files.in_threads(lambda name: files.scan(root, name), location.folders), strict=True)
    )
    if not location.is_selection:
        return {"": files.scan(root, recursive=False)} | scans
    named: dict[str, list[str]] = defaultdict(list, {"": []})
    for name in location.images:
        named[name.partition("/")[0] if "/" in name else ""].append(name)
    listed = {folder: files.Scan(Names.pack(images), [], [], [], []) for folder, images in named.items()}
    return dict(sorted((listed | scans).items()))


def _why_not_classes(location: Location, folders: list[Path]) -> str | None:
    """Splits, or the images beside their annotations, would otherwise pass for classes."""
    # `freight_train` and `steam_train` mention one split between them, where splits would mention two.
    mentioned = [names.splits_mentioned(path.name) or {"test"} & set(_words(path)) for path in folders]
    if all(mentioned) and len(set().union(*mentioned)) > 1:
        listed = format_list(path.name for path in folders)
        return f"The folders in {location.path} look like splits, not classes: {listed}. Give one as the source."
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
    return None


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


def _words(path: Path) -> list[str]:
    return re.findall("[a-z]+", path.name.lower())


def _is_a_table(name: str) -> bool:
    return name.lower().endswith(_TABLES) or bool(re.search(r"(label|annotation).*\.(txt|mat|xml)$", name.lower()))
