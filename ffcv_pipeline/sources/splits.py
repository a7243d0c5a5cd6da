"""Which split of a source is meant, which format reads it, and how its classes are numbered.

A split is a subfolder with its name, which any format may match, or something that a format finds by itself, such as
`train.csv`. Each is recognised alone, so they may differ in format. A source without splits is all `train`.
"""

import os
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .._utils.text import format_list
from ..errors import ConfigError, DatasetError
from . import files, names
from .listing import Classes, Listing, Match, Priority, Refused, Split, skipped_notes
from .location import Location, Source, list_folder, locate, training_twin
from .options import Options
from .registry import EXPECTED, FORMATS, load_format

NOT_IN_TRAINING = -2  # as a label
_USUAL_SPLITS = ("train", "val")
_KAGGLE = ("ilsvrc", "data", "cls-loc")  # Hugging Face's `data` is found on the way.
_MOST_FOLDERS_SEARCHED = 32  # More than this are surely classes.


@dataclass(frozen=True)
class _Candidate:
    format: str
    split: Split
    notes: tuple[str, ...] = ()


@dataclass
class Found:
    """The split to read. `training` looks for the split whose classes number this one's, if that is another."""

    name: str
    is_named: bool  # False if it is called train only because nothing says otherwise
    format: str
    split: Split
    notes: list[str]
    training: Callable[[], Split | None]


def find_split(source: Source | Location, options: Options, *, need_splits: bool = False) -> Found:
    """`source` is a whole dataset, or one split's folder or files."""
    if options.format not in (None, *FORMATS):
        raise ConfigError(f"--format is {options.format!r}. Give one of {', '.join(FORMATS)}.")
    if options.val_fraction is not None:  # Both parts come from the training split.
        options, need_splits = replace(options, split="train"), False
    location = source if isinstance(source, Location) else locate(source, options.split)
    root = _Root(location, options)
    name, candidates = location.split or "train", []
    if not root.has_splits():
        candidates = root.in_folder(location, name)
        if not location.is_selection and not options.format:
            _refuse_parent_of_a_dataset(location, candidates)
        if need_splits:
            raise DatasetError(f"{location.path} has no training and validation splits. {EXPECTED}")
    if root.has_splits() or (root.names and not candidates):
        name = _choose_name(root.names, location, options.split)
        candidates = root.candidates(name)
    chosen = _choose(candidates, root.folders.get(name, [location.path])[0], options)
    _choose_name([name], location, options.split)
    if unused := options.not_among(load_format(chosen.format).OPTIONS):
        raise ConfigError(f"{unused[0]} does not apply to the {chosen.split.description}. Leave it out.")
    notes = list(chosen.notes)
    if name in root.folders and len(root.names) == 1:  # It may be a class after all.
        beside = [path.name for path in location.subfolders if path not in root.folders[name]]
        notes += skipped_notes({"the folders beside it": beside})
    elif options.split is None:
        notes += skipped_notes({"the other splits": [other for other in root.names if other != name]})
    is_named = bool(options.split or location.split or name in root.names)
    return Found(
        name, is_named, chosen.format, chosen.split, notes, lambda: None if name == "train" else root.training()
    )


def split_names(source: Source) -> list[str]:
    """Empty if the source is one split."""
    root = _Root(locate(source, None), Options())
    return root.names if root.has_splits() else []


class _Root:
    """A location that may hold several splits."""

    def __init__(self, location: Location, options: Options, descend: bool = True) -> None:
        self._location, self._options = location, options
        inner = location
        for step in _KAGGLE if descend else ():
            inner = next((list_folder(path) for path in inner.subfolders if path.name.lower() == step), inner)
        self._places = [location] if inner is location else [location, inner]
        self.folders: dict[str, list[Path]] = {}
        self._named: dict[str, list[_Candidate]] = {}
        self._matches = {place.path: _detect(place, options, in_any_folder=False) for place in self._places}
        for place in reversed(self._places):
            self.folders |= _split_folders(place, options)
            for format_name, match in self._matches[place.path].items():
                for name in filter(None, match):
                    self._named.setdefault(name, []).append(_Candidate(format_name, match[name]))
        self.names = sorted({*self.folders, *self._named}, key=lambda name: (name not in _USUAL_SPLITS, name))

    def has_splits(self) -> bool:
        """False if the location is one split, or if all that suggests splits is a stray file."""
        own, wanted = self._location.split, self._options.split
        if self.folders or (wanted in self._named and wanted != (own or "train")):
            return True
        usual = [name for name in _USUAL_SPLITS if name != own or len(self._places) > 1]
        return any(each.split.priority > Priority.UNUSABLE for name in usual for each in self._named.get(name, ()))

    def candidates(self, name: str) -> list[_Candidate]:
        folders = self.folders.get(name, [])
        if len(folders) > 1:
            folders = [path for path in folders if files.holds_images(path)] or folders[:1]
        if len({os.path.realpath(path) for path in folders}) > 1:
            raise DatasetError(
                f"{folders[0].parent} has more than one {names.split_title(name)} folder: "
                f"{format_list(path.name for path in folders)}. Give the one that you mean as the source."
            )
        inside = self.in_folder(list_folder(folders[0], name), name) if folders else []
        return inside + self._named.get(name, [])

    def in_folder(self, location: Location, name: str) -> list[_Candidate]:
        """The ways to read all of `location` as the split `name`."""
        inner = None if location.is_selection else files.find_wrapper(location)
        if inner and name != "train" and not files.is_generic(inner.path) and (training := self.training()):
            inner = None if inner.path.name in training.classes(1).names else inner
        matches = self._matches.get(location.path) or _detect(location, self._options, in_any_folder=False)
        if inner is None:
            matches = matches | _detect(location, self._options, in_any_folder=True)
        found = []
        for format_name, match in matches.items():
            lone = [*match.values()] if len(match) == 1 and location.path != self._location.path else [None]
            if split := match.get(name) or match.get(None) or lone[0]:
                found.append(_Candidate(format_name, split))
        if inner:
            beside = [
                entry for entry in location.folders + location.images + location.files if entry != inner.path.name
            ]
            notes = (
                f"Took {inner.path} for the split and not for a class, as it is the only folder with images there.",
                *skipped_notes({"what lies beside it": beside}),
            )
            found += [replace(each, notes=notes + each.notes) for each in self.in_folder(inner, name)]
        return found

    def training(self) -> Split | None:
        """It is here or, if the source is one split of a dataset, beside it."""
        location, root = self._location, self
        if "train" not in self.names:
            if not (location.split or location.is_selection or location.images):
                return None
            parent = location.path if location.is_selection and not location.split else location.path.parent
            root = _Root(list_folder(parent), self._options, descend=False)
        if self._options.format and not root.candidates("train"):  # It may be in another format.
            root = _Root(root._location, replace(self._options, format=None))
        if "train" not in root.names:
            if not (location.split and (twin := training_twin(location.path))):
                return None
            return _choose(root.in_folder(list_folder(twin[1], "train"), "train"), twin[1], root._options).split
        return _choose(root.candidates("train"), root.folders.get("train", [location.path])[0], root._options).split


def _detect(location: Location, options: Options, *, in_any_folder: bool) -> dict[str, Match]:
    tried = [name for name, each in FORMATS.items() if each.matches_any_folder == in_any_folder]
    matches = {name: load_format(name).detect(location, options) for name in tried if options.format in (None, name)}
    return {name: match for name, match in matches.items() if match}


def _split_folders(location: Location, options: Options) -> dict[str, list[Path]]:
    """The subfolders that are named like splits, unless they are classes, as "train" is beside "car" and "ship"."""
    found: dict[str, list[Path]] = {}
    others = []
    for path in location.subfolders:
        if (name := names.split_name(path.name)) in (*_USUAL_SPLITS, options.split):
            found.setdefault(name, []).append(path)
        elif name != "test":
            others.append(path)
    if not found or set(found) - set(_USUAL_SPLITS) or (options.no_labels and options.split):
        return found
    if not options.format and not any(list_folder(path).images for path in others):
        return found
    for inner in (list_folder(path, name) for name, paths in found.items() for path in paths):
        splits = [split for match in _detect(inner, options, in_any_folder=False).values() for split in match.values()]
        if not inner.images or files.image_folders(inner, 1) or any(one.priority > Priority.FALLBACK for one in splits):
            return found
    return {}


def _choose_name(present: Collection[str], location: Location, wanted: str | None) -> str:
    entries = location.files + location.folders + location.images
    source = location.path / entries[0] if location.is_selection and len(entries) == 1 else location.path
    first, listed = next(iter(present)), format_list(present, 10)
    if wanted and wanted in present:
        return wanted
    if wanted is None and (len(present) == 1 or (first == "train" and "val" not in present)):
        return first
    if wanted is None:
        choices = " or ".join(f"--split {name}" for name in [*present][:2])
        raise ConfigError(f"{source} holds the splits {listed}. Choose one, as with {choices}.")
    if len(present) == 1 and (location.split or (location.is_selection and first != "train")):
        raise ConfigError(
            f"{source} is the {names.split_title(first)} split. For --split {wanted}, give {source.parent}."
        )
    raise DatasetError(
        f"{source} has no {names.split_title(wanted)} split, only {listed}. Give the source that has it, or leave "
        "out --split."
    )


def _choose(candidates: list[_Candidate], folder: Path, options: Options) -> _Candidate:
    """The candidate of the highest priority, among those that have a use for the options."""
    if not candidates:
        raise _no_match(folder, options)
    fitting = [each for each in candidates if not options.not_among(load_format(each.format).OPTIONS)]
    best, *others = sorted(fitting or candidates, key=lambda each: -each.split.priority)
    others = [each for each in others if each.split.priority >= Priority.UNUSABLE]
    if tied := [each for each in others if each.split.priority == best.split.priority]:
        ways = " or as ".join(f"the {each.split.description} (--format {each.format})" for each in (best, *tied))
        raise ConfigError(f"The source can be read as {ways}. Choose with --format, or give that part as the source.")
    if isinstance(best.split, Refused):
        error = best.split.error
        raise (
            type(error)(f"{error} To read the {others[0].split.description}, add --format {others[0].format}.")
            if others
            else error
        )
    notes = [f"Passed over the {each.split.description}, which --format {each.format} reads." for each in others]
    return replace(best, notes=(*best.notes, *notes))


def _no_match(folder: Path, options: Options) -> DatasetError:
    if options.format:
        return DatasetError(
            f"{folder} is not {FORMATS[options.format].layouts}, which --format {options.format} reads."
        )
    location = list_folder(folder)
    if location.with_suffix(".ffcv", ".beton"):
        return DatasetError(f"{folder} is a folder of converted files. To read them, give the pattern {folder}/*.ffcv.")
    if location.images:
        return DatasetError(
            f"The images in {folder} are not sorted into classes. Label them in a metadata.csv there, or add "
            f"--no-labels. {EXPECTED}"
        )
    return DatasetError(f"Found no images in {folder}. {EXPECTED}")


def _refuse_parent_of_a_dataset(location: Location, candidates: list[_Candidate]) -> None:
    """Otherwise a whole dataset, or a whole split, would pass for one class."""
    is_recognised = any(not FORMATS[each.format].matches_any_folder for each in candidates)
    for path in () if is_recognised or len(location.folders) > _MOST_FOLDERS_SEARCHED else location.subfolders:
        inner = replace(list_folder(path), images=[])  # A class may hold images that are named after a split.
        if _Root(inner, Options()).has_splits():
            problem = f"{location.path} has no splits, but {path} does. If that is the dataset, give it as the source"
        elif names.splits_mentioned(path.name) and files.image_folders(inner, 1):
            problem = f"{path} looks like a split, not a class. If it is one, give it as the source"
        else:
            continue
        raise DatasetError(f"{problem}. If it is a class, add --format folders.")


def number_by_training(listing: Listing, labels: np.ndarray, training: Classes) -> tuple[Classes, np.ndarray]:
    """The classes and labels of another split, as the training split numbers them."""
    exact = training.labels()
    known = {composed(name): label for name, label in exact.items()}
    if not listing.numbered or training.are_names:
        names_in_order = listing.classes.names
        relabel = np.array([exact.get(name, known.get(composed(name), NOT_IN_TRAINING)) for name in names_in_order])
        return training, relabel[labels]
    # A stored number stands, unless the class's name shows that the training split gives it another.
    relabel = np.arange(len(listing.classes.names))
    named = {(label, names.is_wnid(name)) for name, label in exact.items() if not name.isdecimal()}
    has_words = any(not is_wnid for _, is_wnid in named)
    for name, label in listing.classes.labels().items():
        # A name can stand for two classes, as "crane" does in ImageNet.
        if name.isdecimal() or training.names[label : label + 1] == [name]:
            continue
        if composed(name) in known:
            relabel[label] = known[composed(name)]
        elif (label, True) in named if names.is_wnid(name) else has_words:
            relabel[label] = NOT_IN_TRAINING
    labels = relabel[labels]
    return training if int(labels.max()) < len(training.names) else listing.classes, labels


def composed(name: str) -> str:
    """macOS decomposes accented letters in file names."""
    return unicodedata.normalize("NFC", name)
