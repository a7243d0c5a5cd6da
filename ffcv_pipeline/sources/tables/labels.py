"""What the labels in a table or in shards mean, and what the user should know about any labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._utils.text import format_list
from ...errors import DatasetError
from .. import names
from ..listing import Classes, Listing
from ..options import Options
from .delimited import as_list, plain

_IMAGENET_CLASSES = 1000
_IMAGENET_SIZES = {"train": 1_281_167, "val": 50_000}
_NUMBER = re.compile(r"[-+]?\d+([., ']\d{3})*([.,]\d*)?([eE][-+]?\d+)?", re.ASCII)
_WHOLE_NUMBER = re.compile(r"([-+]?\d{1,100})(?:[.,](?:0{0,2}|0{4,}))?", re.ASCII)  # 1.000 may be a thousand.
_NO_VALUE = ("", "nan", "NaN", "NULL", "#N/A", "N/A", "<NA>")
_WRAPPED_NUMBER = re.compile(r"(?:tensor|np\.\w+)\(([-\d.]+)\)")  # as a scalar of torch or NumPy is printed
_LOWEST_ID = 1 << 15  # Numbers from here on, of which most are unused, are ids and not places in a list of classes.
_SPARSEST_LABELS = 10
_WNID = re.compile(r"(?<![A-Za-z0-9])n\d{8}(?!\d)")


class Labels(NamedTuple):
    labels: np.ndarray
    classes: Classes
    numbered: bool
    notes: list[str]

    def add_to(self, listing: Listing) -> None:
        listing.labels, listing.classes, listing.numbered = self.labels, self.classes, self.numbered
        listing.notes += self.notes


def parse_labels(
    values: Sequence[Any], image_names: Sequence[str], where: Callable[[int], str], options: Options
) -> Labels:
    """Whole numbers are the labels themselves. Names and ids are classes, which are numbered in order."""
    spelled = [str(value) if type(value) is int else _spelled(value, row, where) for row, value in enumerate(values)]
    distinct = sorted(set(spelled))
    if all(map(_NUMBER.fullmatch, distinct)):
        number_of = {}
        for label in distinct:
            if not (whole := _WHOLE_NUMBER.fullmatch(label)):
                raise DatasetError(
                    f"{where(spelled.index(label))} has the label {label}. Give a class's name, or its number in plain "
                    "digits. Other values can be written with DatasetWriter."
                )
            number_of[label] = int(whole[1])
        lowest, highest = min(distinct, key=number_of.__getitem__), max(number_of.values())
        check_label(number_of[lowest], where(spelled.index(lowest)))
        if highest >= max(_LOWEST_ID, _SPARSEST_LABELS * len(distinct)):
            label_of_id = {number: label for label, number in enumerate(sorted(set(number_of.values())))}
            labels = np.array([label_of_id[number_of[label]] for label in spelled], np.int64)
            return Labels(labels, Classes([*map(str, label_of_id)], are_names=True), False, [])
        labels = np.array([number_of[label] for label in spelled], np.int64)
        return Labels(labels, numbered_classes(labels, image_names), True, [])
    if options.classes is None and (several := _several_in_a_cell(distinct)):
        row = min(map(spelled.index, several[:100]))
        raise DatasetError(
            f"{where(row)} has {spelled[row]!r:.60}, which looks like several labels. Those can be written with "
            "DatasetWriter. If it is one class's name, list the classes in a file and give it as --classes."
        )
    classes, notes = Classes(distinct, are_names=True), []
    letters = {name: plain(unicodedata.normalize("NFKC", name)) or name for name in distinct}
    spellings = Counter(letters.values())
    if alike := sorted((name for name in distinct if spellings[letters[name]] > 1), key=letters.__getitem__):
        notes.append(f"Warning: these classes' names differ only in case or punctuation: {format_list(alike, 4)}.")
    words = [name for name in distinct if not _NUMBER.fullmatch(name)]
    if options.classes is None and len(words) < len(distinct) / 2:  # As names, the numbers would all change.
        raise DatasetError(
            f"{where(spelled.index(words[0]))} has the label {words[0]!r:.60}, where most labels are numbers. Mend it. "
            "If the labels are all names, list the classes in a file and give it as --classes."
        )
    label_of = classes.labels()
    return Labels(np.array([label_of[name] for name in spelled], np.int64), classes, False, notes)


def _several_in_a_cell(distinct: list[str]) -> list[str]:
    """The labels that are lists, such as "cat|dog" or "3 17". "ski mask" may be a class beside "ski" and "mask"."""
    whole = set(distinct)
    for separator in "|;, ":
        parts = {name: [part.strip() for part in name.split(separator)] for name in distinct if separator in name}
        if separator in "|;":  # They are rare in a name, so a part that comes in two of them is a label of its own.
            uses = Counter(part for own in parts.values() for part in set(own))
            whole |= {part for part, count in uses.items() if count > 1}
        is_list = any if separator in "|;" else all
        lists = [name for name, own in parts.items() if is_list(part in whole for part in own) or _are_numbers(own)]
        if 3 * len(lists) > len(parts):
            return lists
    return []


def _are_numbers(parts: list[str]) -> bool:
    return all(map(str.isdecimal, parts))


def _spelled(value: Any, row: int, where: Callable[[int], str]) -> str:
    value = as_list(value, numbers=True)
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if isinstance(value, list | dict | bytes):
        raise DatasetError(
            f"{where(row)} has the label {value!r:.60}. Give one name or number, or add --no-labels. Several labels "
            "for an image can be written with DatasetWriter."
        )
    spelled = "" if value is None else unicodedata.normalize("NFC", " ".join(str(value).split()))
    spelled = unicodedata.normalize("NFKC", spelled) if spelled.isdecimal() else spelled  # full-width digits
    if wrapped := _WRAPPED_NUMBER.fullmatch(spelled):
        spelled = wrapped[1]
    if spelled in _NO_VALUE:
        given = f", only {spelled!r}" if spelled else ""
        raise DatasetError(f"{where(row)} has no label{given}. Give it one, remove it, or add --no-labels.")
    return spelled


def check_label(label: int, where: str) -> None:
    if label < 0:
        raise DatasetError(
            f"{where} has the label {label}, but labels count the classes from 0. If the split has no labels, as a "
            "test split may not, add --no-labels."
        )


def numbered_classes(labels: np.ndarray, image_names: Sequence[str], declared: list[str] | None = None) -> Classes:
    """Named by wnid where the images' names tell them, as in the other layouts; else as declared, or by number."""
    count = max(int(labels.max(initial=-1)) + 1, len(declared or ()))
    numbers = [str(label) for label in range(count)]
    if declared is not None and len(declared) < count:
        declared = None
    wnids = _wnids(labels, image_names)
    aliases = {name: label for known in (numbers, declared or ()) for label, name in enumerate(known)}
    aliases |= {wnid: label for label, wnid in wnids.items()}
    return Classes([wnids[label] for label in range(count)] if len(wnids) == count else declared or numbers, aliases)


def _wnids(labels: np.ndarray, image_names: Sequence[str]) -> dict[int, str]:
    """By label. Empty unless the names and the labels agree throughout."""
    wnids: dict[int, str] = {}
    for label, name in zip(map(int, labels), image_names, strict=True):
        found = _WNID.search(name)
        if not found or wnids.setdefault(label, found[0]) != found[0]:
            return {}
    return wnids if len(set(wnids.values())) == len(wnids) else {}


def label_notes(class_names: list[str], labels: np.ndarray, split: str, chosen_by_user: bool) -> Iterator[str]:
    """`labels` are those of all the images of these classes, whatever `--limit` says."""
    if len(class_names) == 1 and not chosen_by_user:
        yield (
            f"Warning: there is only one class, {class_names[0]}, so every label is 0. "
            "If that is wrong, give a source that has a folder for each class."
        )

    counts = np.bincount(labels, minlength=len(class_names))
    if empty := [class_names[label] for label in np.flatnonzero(counts == 0)]:
        yield f"These classes keep their labels but have no images in this split: {format_list(empty)}."

    if all(name.isdecimal() for name in class_names):
        moved = [f"{name} has the label {label}" for label, name in enumerate(class_names) if int(name) != label]
        if moved:
            yield f"The classes' names are numbers, but labels count the classes in order: {format_list(moved)}."

    is_imagenet = len(class_names) == _IMAGENET_CLASSES and all(map(names.is_wnid, class_names))
    if is_imagenet and len(labels) != _IMAGENET_SIZES.get(split, len(labels)):
        yield f"Warning: this split of ImageNet has {_IMAGENET_SIZES[split]:,} images, but {len(labels):,} are here."
