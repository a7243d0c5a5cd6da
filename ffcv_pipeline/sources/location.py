"""From what the user gave as the source to the `Location` that the formats look at."""

import glob
import heapq
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import DatasetError
from . import names

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_IMAGES_KEPT = 32
_MOST_EXPANSIONS = 1_000_000
_BRACES = re.compile(r"\{(?:(\d{1,9})\.\.(\d{1,9})|([^{}]*,[^{}]*))\}")
_SHARD_NUMBER = re.compile(r"([-_. ]?\d+(-of-\d+(-[0-9a-f]+)?)?)?(\.[a-z][a-z0-9]*)+$")


@dataclass(frozen=True)
class Location:
    """A folder, or the entries of one that the user has named. Names are relative to `path`, without clutter.

    Attributes:
        images: Of a whole folder only the first few, since there may be millions.
        files: Those that are not images.
        is_selection: The user has named these entries, and others in `path` do not belong to the source.
        split: The split that the folder's name says it is.
    """

    path: Path
    folders: list[str]
    images: list[str]
    files: list[str]
    is_selection: bool = False
    split: str | None = None

    @property
    def subfolders(self) -> list[Path]:
        return [self.path / name for name in self.folders]

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [self.path / name for name in self.files if name.lower().endswith(suffixes)]


def list_folder(path: Path, split: str | None = None) -> Location:
    folders: list[str] = []
    files: list[str] = []

    def images(entries: Iterable[os.DirEntry[str]]) -> Iterable[str]:
        for entry in entries:
            if names.is_clutter(entry.name):
                continue
            if is_folder(entry):
                folders.append(entry.name)
            elif names.is_image(entry.name):
                yield entry.name
            else:
                files.append(entry.name)

    try:
        with os.scandir(path) as entries:
            first = heapq.nsmallest(_IMAGES_KEPT, images(entries))
    except OSError as error:
        raise unreadable(path, error) from error
    return Location(path, sorted(folders), first, sorted(files), split=split)


def locate(source: Source, wanted: str | None) -> Location:
    """`source` is a path, a glob, a brace pattern or a list of those. `wanted` is the split that was asked for."""
    given = [source] if isinstance(source, str | os.PathLike) else source
    paths = [*dict.fromkeys(os.path.abspath(path) for item in given for path in _expand(os.fspath(item)))]
    if not paths:
        raise DatasetError("The list of sources is empty. Give at least one file or folder.")
    if len(paths) == 1 and os.path.isdir(paths[0]):
        return list_folder(Path(paths[0]), _own_split(Path(paths[0]), wanted))
    parent = os.path.commonpath({os.path.dirname(path) for path in paths})
    kinds: dict[str, list[str]] = {"folders": [], "images": [], "files": []}
    for path in paths:
        kind = "images" if names.is_image(path) else "folders" if os.path.isdir(path) else "files"
        kinds[kind].append(path[len(parent) :].lstrip("/"))
    if any("/" in name for name in kinds["folders"]):
        raise DatasetError(f"The folders {paths[0]} and {paths[-1]} must lie side by side, as classes or splits do.")
    folders, images, files = kinds.values()
    return Location(Path(parent), sorted(folders), images, files, True, _own_split(Path(parent), wanted))


def _own_split(folder: Path, wanted: str | None) -> str | None:
    name = names.split_name(re.sub(r"_images(_\d+)?$", "", folder.name))
    if name in names.SPLITS:
        return name
    if twin := training_twin(folder):
        return twin[0]
    return wanted if wanted and names.mentions(folder.name, wanted) else None


def training_twin(folder: Path) -> tuple[str, Path] | None:
    """The split of a folder such as `test` or `cars_val2017`, and the training folder beside it."""
    if word := re.search(r"(?<![a-z])(val|valid|validation|test|testing)(?![a-z])", folder.name, re.IGNORECASE):
        for spelling in ("train", "training", "Train", "Training", "TRAIN"):
            twin = folder.with_name(folder.name[: word.start()] + spelling + folder.name[word.end() :])
            if os.path.isdir(twin):
                return names.split_name(word[0]), twin
    return None


def _expand(name: str) -> list[str]:
    """A file that has the very name comes first, whatever characters are in it."""
    if os.path.exists(name):
        return [name]
    if re.match(r"\w\w+:/", name):
        raise DatasetError(f"{name} does not exist. A source must be on a disk: copy or mount it.")
    if _BRACES.search(name):
        return [path for each in _expand_first_braces(name) for path in _expand(each)]
    pattern = Path(os.path.expanduser(name))
    folder = next((parent for parent in pattern.parents if os.path.isdir(parent)), Path())
    matches = glob.glob(str(pattern.relative_to(folder)), root_dir=folder, recursive=True) if name else []
    if not (matches := sorted(match for match in matches if not names.is_cluttered_path(match.replace("../", "")))):
        raise DatasetError(f"{name} does not exist. Give the folder that holds the images.")
    return [os.path.join(folder, match) for match in matches]


def expand_braces(name: str) -> Iterator[str]:
    """As a shell does, for `{000..127}` and `{cat,dog}`."""
    if _BRACES.search(name):
        yield from (whole for each in _expand_first_braces(name) for whole in expand_braces(each))
    else:
        yield name


def _expand_first_braces(name: str) -> list[str]:
    braces = _BRACES.search(name)
    assert braces
    first, last, alternatives = braces.groups()
    if not alternatives and not 0 <= int(last) - int(first) < _MOST_EXPANSIONS:
        raise DatasetError(f"{name} has a range that is empty or too long. Write it as in {{000..127}}.")
    width = len(first) if first and first.startswith("0") else 0
    parts = alternatives.split(",") if alternatives else [f"{n:0{width}}" for n in range(int(first), int(last) + 1)]
    return [name[: braces.start()] + part + name[braces.end() :] for part in parts]


def group_by_split(files: Sequence[Path], wanted: str | None, location: Location) -> dict[str | None, list[Path]]:
    """Sort files by the split that their names give: train, val, test or `wanted`. The rest are under None."""
    groups: dict[str | None, list[Path]] = defaultdict(list)
    for path in files:
        groups[_split_of_file(path.name.lower(), wanted, len(files) == 1 and location.is_selection)].append(path)
    # Part of a word counts only where it completes the usual pair, as "eval-0.tar" does beside "train-0.tar".
    loose = {
        split: [path for path in groups.get(None, ()) if split in path.name.lower() and other not in path.name.lower()]
        for split, other in (("train", "val"), ("val", "train"))
    }
    if all(split in groups or paths for split, paths in loose.items()):
        groups = loose | groups
    for split in [*filter(None, groups)]:
        series = {path: _SHARD_NUMBER.sub("", path.name.lower()) for path in groups[split]}
        bases = [re.escape(name) for name in set(series.values()) if name.endswith((*names.SPLITS, split))]
        for path, name in series.items():
            if bases and re.match(rf"({'|'.join(bases)})(\d|[-_. ]+[a-z])", name):  # "train_extra" beside "train"
                groups[split].remove(path)
                groups.setdefault(name, []).append(path)
    if location.split and None in groups and set(groups) <= {None, location.split}:
        return {location.split if len(groups) > 1 else None: list(files)}
    return dict(groups)


def _split_of_file(name: str, wanted: str | None, is_alone: bool) -> str | None:
    def is_of(split: str) -> bool:  # "test_hard-0.tar" is not of "test".
        return names.mentions(name, split) and (is_alone or bool(re.search(rf"{re.escape(split)}([-_.]?\d|\.)", name)))

    if wanted and wanted not in names.SPLITS and is_of(wanted):
        return wanted
    mentioned = names.splits_mentioned(name)
    return mentioned.pop() if len(mentioned) == 1 else "test" if is_of("test") else None


def is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that leads to itself
        return False


def unreadable(path: object, error: OSError) -> DatasetError:
    return DatasetError(f"Cannot read {path}: {error.strerror or error}. Check the path and its permissions.")
