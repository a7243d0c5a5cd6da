"""Recognising which layout a folder holds. Each split is recognised alone, so the two may differ in layout."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import ConfigError, DatasetError
from . import folders, names, official, val_labels, webdataset
from .listing import Split
from .parquet import ParquetFiles

_KAGGLE = ("ILSVRC", "Data", "CLS-LOC")
_MOST_FOLDERS_SEARCHED = 32  # More than this are surely classes.
_TITLES = {"train": "training", "val": "validation"}
_OFFICIAL_FILES = re.compile(r"ilsvrc\d+_(img|bbox|devkit)_", re.IGNORECASE)  # Not shards, whatever their names say.
_IMAGENET_IMAGE = re.compile(r"(ilsvrc\d+_val|n\d{8})_\d+", re.IGNORECASE)
_ARCHIVES = (".tar", ".tar.gz", ".tgz")  # A compressed one is recognised in order to say what to do with it.
_LAYOUTS = (
    "Expected one of: train/ and val/ with a folder for each class; the class folders themselves; "
    f"{' and '.join(official.FILE_NAMES.values())}; Kaggle's {'/'.join(_KAGGLE)}; "
    "train-*.parquet and validation-*.parquet; WebDataset shards *train*.tar and *val*.tar."
)


@dataclass
class Found:
    """The split to write. `training` is set when that is a validation split and the training one is there too."""

    name: str
    split: Split
    training: Split | None = None
    notes: list[str] = field(default_factory=list)


def discover(source: Path, wanted: str | None, *, need_splits: bool = False) -> Found:
    """`source` is the root of a layout, or one split's folder or file. `wanted` is "train", "val" or None."""
    if not source.exists():
        raise DatasetError(f"{source} does not exist. Give the folder that holds the images.")
    source = Path(os.path.abspath(source))
    if source.is_dir():
        root = _Root(source)
        if present := [name for name in _TITLES if root.has(name)]:
            if wanted is None and len(present) > 1:
                raise ConfigError(f"{source} holds both splits. Choose one with --split train or --split val.")
            found = root.found(wanted or present[0])
            if len(present) == 1 and (others := root.folders_beside(found.name)):  # It may be a class after all.
                found.notes.append(f"Passed over the folders beside it: {names.some(others)}.")
            return found
        _refuse_parent_of_a_root(source)
    if need_splits:
        raise DatasetError(f"{source} has no training and validation splits. {_LAYOUTS}")
    named = names.split_of_folder(source.name) if source.is_dir() else names.split_of_file(source.name)
    if named and wanted and named != wanted:
        raise ConfigError(f"{source} is the {_TITLES[named]} split. For --split {wanted}, give {source.parent}.")
    name, parent = named or wanted or "train", _Root(source.parent, descend=False)
    split = parent.in_folder(source, name) if source.is_dir() else parent.in_files([source], name)
    if split is None:
        raise _nothing_in(source)
    return Found(name, split, parent.training_for(name))


def _refuse_parent_of_a_root(source: Path) -> None:
    """Otherwise a whole dataset, or a whole split, would pass for one class."""
    inner = [path for path in names.visible(source) if path.is_dir()]
    for folder in inner if len(inner) <= _MOST_FOLDERS_SEARCHED else ():
        if any(map(_Root(folder).has, _TITLES)):
            raise DatasetError(f"{source} has no splits, but {folder} does. If that is the dataset, give it instead.")
        if (meant := names.splits_mentioned(folder.name)) and folders.holds_class_folders(folder):
            raise DatasetError(
                f"{folder} looks like a split, not a class. If it is one, rename it to {min(meant)}, or give it as "
                "the source. If it is a class, give it another name."
            )


def _nothing_in(source: Path) -> DatasetError:
    if source.is_dir() and folders.loose_images(source):
        return DatasetError(
            f"The images in {source} are not sorted into classes. Put them in a folder for each class. If they are "
            f"ImageNet's validation images, add --split val and have {val_labels.DEVKIT} or {val_labels.TABLE} "
            "beside the folder."
        )
    return DatasetError(f"Found no images in {source}. {_LAYOUTS}")


class _Root:
    """A folder that may hold both splits."""

    def __init__(self, path: Path, descend: bool = True) -> None:
        self.path = path
        for step in _KAGGLE if descend else ():
            inner = [entry for entry in names.visible(path) if entry.name.lower() == step.lower() and entry.is_dir()]
            path = inner[0] if inner else path
        # Hugging Face's `data` is found on the way to Kaggle's `Data`.
        self._folders = list(dict.fromkeys([self.path, path]))

    def has(self, name: str) -> bool:
        return any(self._split_folder(folder, name) or self._split_files(folder, name) for folder in self._folders)

    def found(self, name: str) -> Found:
        if not self.has(name):
            raise DatasetError(f"{self.path} has no {_TITLES[name]} split. {_LAYOUTS}")
        return Found(name, self.split(name), self.training_for(name))

    def training_for(self, name: str) -> Split | None:
        """The split whose classes number this one's labels, if that is another."""
        return self.split("train") if name == "val" and self.has("train") else None

    def folders_beside(self, name: str) -> list[str]:
        inner = self._split_folder(self.path, name)
        return [path.name for path in names.visible(self.path) if inner and path != inner and path.is_dir()]

    def split(self, name: str) -> Split:
        """Unpacked images come before archives."""
        empty = self.path
        for folder in self._folders:
            if inner := self._split_folder(folder, name):
                empty = inner
                if split := self.in_folder(inner, name):
                    return split
            if split := self.in_files(self._split_files(folder, name), name):
                return split
        raise _nothing_in(empty)

    def in_folder(self, folder: Path, name: str) -> Split | None:
        files = [path for path in names.visible(folder) if _is_container(path)]
        tars = [path for path in files if path.suffix.lower() == ".tar" and not _OFFICIAL_FILES.match(path.name)]
        if folders.holds_class_folders(folder):
            _refuse_unfinished(folder, tars)
            return folders.ClassFolders(folder)
        if name == "val" and folders.loose_images(folder):
            return folders.FlatFolder(folder, val_labels.find(self._label_folders(folder), folder))
        if tars and not webdataset.is_shard(tars[0]):
            return official.ClassTars(folder)
        return self.in_files(files, name)

    def in_files(self, files: list[Path], name: str) -> Split | None:
        for path in files:
            if path.name.lower() == official.FILE_NAMES[name].lower():
                if name == "train":
                    return official.ClassTars(path)
                return official.FlatTar(path, val_labels.find(self._label_folders(path.parent)[::-1], path))
        if parquet := [path for path in files if path.suffix.lower() == ".parquet"]:
            return ParquetFiles(parquet)
        shards = [path for path in files if _is_container(path) and not _OFFICIAL_FILES.match(path.name)]
        plain = [path for path in shards if path.suffix.lower() == ".tar"]
        return webdataset.Shards(plain or shards) if shards else None

    def _label_folders(self, folder: Path) -> list[Path]:
        """Kaggle's table lies three folders above the splits, whichever of those the user has named."""
        above = [self._folders[-1]]
        for step in reversed(_KAGGLE):
            if above[-1].name.lower() == step.lower():
                above.append(above[-1].parent)
        return list(dict.fromkeys([*above, self.path, folder]))

    def _split_files(self, folder: Path, name: str) -> list[Path]:
        files = [
            path
            for path in names.visible(folder)
            if names.split_of_file(path.name) == name
            and _is_container(path)
            and (path.name.lower() == official.FILE_NAMES[name].lower() or not _OFFICIAL_FILES.match(path.name))
        ]
        return [path for path in files if names.splits_mentioned(path.name)] or files  # Not "eval-0" beside "val-0".

    def _split_folder(self, folder: Path, name: str) -> Path | None:
        entries = names.visible(folder)
        matches = [path for path in entries if names.split_of_folder(path.name) == name and not path.is_file()]
        if len(matches) > 1:
            matches = [path for path in matches if path.is_dir() and folders.holds_images(path)] or matches[:1]
        if len({os.path.realpath(path) for path in matches}) > 1:
            raise DatasetError(
                f"{folder} has more than one {_TITLES[name]} folder: {names.some(path.name for path in matches)}. "
                "Give the one that you mean as the source, or move the others away."
            )
        return matches[0] if matches and not _is_a_class(matches[0], entries) else None


def _is_container(path: Path) -> bool:
    return path.name.lower().endswith((".parquet", *_ARCHIVES)) and not path.is_dir()


def _is_named_like_a_split(folder: Path) -> bool:
    return bool(names.split_of_folder(folder.name)) or folder.name.lower() == "test"


def _refuse_unfinished(folder: Path, tars: list[Path]) -> None:
    """Class folders beside what should have gone into them: a script was interrupted."""
    if waiting := [tar.name for tar in tars if re.fullmatch(r"n\d{8}", tar.stem) and not (folder / tar.stem).is_dir()]:
        raise DatasetError(f"{folder} is only partly unpacked. Unpack {names.some(waiting)} too.")
    if waiting := [path.name for path in folders.loose_images(folder) if _IMAGENET_IMAGE.match(path.name)]:
        raise DatasetError(
            f"{folder} is only partly sorted into classes. Move {names.some(waiting)} into their class folders too."
        )


def _is_a_class(folder: Path, siblings: list[Path]) -> bool:
    """Whether a folder with a split's name is one of several classes, as "train" is beside "car" and "ship"."""
    others = [path for path in siblings if path.is_dir() and not _is_named_like_a_split(path)]
    if not others or any(_is_container(path) or path.name == val_labels.TABLE for path in siblings):
        return False
    splits = [path for path in siblings if path.is_dir() and names.split_of_folder(path.name)]
    if any(folders.holds_class_folders(path) for path in splits):
        return False
    return folders.holds_images(folder) and any(folders.loose_images(path) for path in others)
