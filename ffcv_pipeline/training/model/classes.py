"""Matching a dataset's classes to those that a model was trained on, by name or by WordNet id (wnid)."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib import resources

import torchvision

from ...errors import DatasetError

_WNID = re.compile(r"(?<![A-Za-z0-9])n\d{8}(?!\d)")
# Lists of ImageNet's names spell a few differently. If this share of a whole list agrees, the rest are in place too.
_SHARE_IN_PLACE = 0.98
_HOMONYMS = {"n02012849": "crane", "n03710721": "maillot"}  # Each shares that name with another of ImageNet's classes.


@cache
def _imagenet_names() -> dict[str, str]:
    """By wnid, in the order of every ImageNet-1k classifier's outputs."""
    wnids = resources.files(__package__).joinpath("imagenet_wnids.txt").read_text().split()
    return dict(zip(wnids, torchvision.models.ResNet50_Weights.IMAGENET1K_V1.meta["categories"], strict=True))


def imagenet_classes() -> list[str]:
    """Such as "n01440764 tench"."""
    return [f"{wnid} {name}" for wnid, name in _imagenet_names().items()]


def are_imagenet_wnids(names: list[str]) -> bool:
    return all(_wnid(name) in _imagenet_names() for name in names)


def match_classes(in_dataset: list[str], in_model: list[str], path: str) -> tuple[int, ...]:
    """The model's output for each of the dataset's labels, or nothing if those are the same numbers."""
    if in_dataset == in_model[: len(in_dataset)]:
        return ()
    outputs = _by_name(in_dataset, in_model)
    if None in outputs and _are_numbered(in_dataset) and not any(map(str.isdecimal, in_model)):
        outputs = [int(name) if int(name) < len(in_model) else None for name in in_dataset]
    elif len(outputs) == len(in_model) == len(_imagenet_names()) and are_imagenet_wnids(in_model):
        in_place = [output == label for label, output in enumerate(outputs) if output is not None]
        if all(in_place) and len(in_place) >= _SHARE_IN_PLACE * len(outputs):
            return ()
    if unknown := [name for name, output in zip(in_dataset, outputs, strict=True) if output is None]:
        raise DatasetError(
            f"{path} has other classes than the model: {len(unknown):,} of its {len(in_dataset):,}, such as "
            f"{unknown[0]!r}, match no single one of the model's {len(in_model):,}, such as {in_model[0]!r}. Give "
            "the classes the model's names, or leave out those that it does not have."
        )
    return () if outputs == list(range(len(outputs))) else tuple(output for output in outputs if output is not None)


def match_or_none(in_dataset: list[str], in_model: list[str]) -> tuple[int, ...] | None:
    """For training, where other classes are no error."""
    try:
        return match_classes(in_dataset, in_model, "")
    except DatasetError:
        return None


def _are_numbered(names: list[str]) -> bool:
    """Whether the names are only the numbers from 0, in any order."""
    return set(names) == set(map(str, range(len(names))))


def _by_name(in_dataset: list[str], in_model: list[str]) -> list[int | None]:
    known = defaultdict(set)
    for output, name in enumerate(in_model):
        for key in _keys(name):
            known[key].add(output)

    def find(name: str) -> int | None:
        candidates = next((known[key] for key in _keys(name) if key in known), set())
        fitting = [output for output in candidates if not _wnid(name) or _wnid(in_model[output]) in (None, _wnid(name))]
        return fitting[0] if len(fitting) == 1 else None

    return list(map(find, in_dataset))


def _keys(name: str) -> Iterator[tuple[str, str]]:
    """What a class can be recognised by, the most reliable first."""
    yield "whole name", name
    if wnid := _wnid(name):
        yield "wnid", wnid
        name = _imagenet_names().get(wnid) or name.replace(wnid, "")
        if wnid in _HOMONYMS:
            yield "words", _HOMONYMS[wnid]
    if words := " ".join(unicodedata.normalize("NFC", name).replace("_", " ").split()):
        yield "words", words
        yield "lower case", words.casefold()
        if "," in words:  # WordNet lists synonyms: "tench, Tinca tinca".
            yield "words", words.partition(",")[0]


def _wnid(name: str) -> str | None:
    return found[0] if (found := _WNID.search(name)) else None
