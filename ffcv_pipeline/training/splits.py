"""Opening the split of a dataset that a command is about, whether it is converted or loaded in place."""

import re
from typing import Any, NamedTuple

import numpy as np

from ..errors import ConfigError, DatasetError
from ..fields import IntField
from ..reader import Reader
from ..sources.holdout import is_held_out
from ..sources.names import split_name
from ..sources.opening import is_source, splits_of
from ..storage.names import Names

_ADVICE_FOR_PYTHON = re.compile(r" In Python, such options are keywords: Reader\(path, (\w+)=\.\.\.\)\.")


class Split(NamedTuple):
    reader: Reader
    indices: np.ndarray | None  # Of a converted file, those on one side of a validation fraction.

    @property
    def labels(self) -> np.ndarray | None:
        if not isinstance(self.reader.handlers.get("label"), IntField):
            return None
        labels = self.reader.columns["label"].metadata
        return labels if self.indices is None else labels[self.indices]


def open_split(
    given: Names,
    default: str,
    split: str | None = None,
    val_fraction: float | None = None,
    spellings: dict[str, str] | None = None,
    **options: Any,
) -> Split:
    """The split `default` of a dataset that has several, unless `split` names another.

    Args:
        val_fraction: Divides a dataset, or its training split, into "train" and "val".
        spellings: How the user sets each of `write`'s options, where that is not by its flag.
        options: Reader's. Those that are None are left out.
    """
    if val_fraction is not None and not is_source(given):
        return _hold_out(_open(given, options, spellings), split_name(split or default), val_fraction)
    if split is None and (val_fraction is not None or splits_of(given)):
        split = default
    return Split(_open(given, options | {"split": split, "val_fraction": val_fraction}, spellings), None)


def _open(given: Names, options: dict[str, Any], spellings: dict[str, str] | None) -> Reader:
    def respell(advice: re.Match[str]) -> str:
        return f" Here, that option is {spellings[advice[1]]}." if spellings and advice[1] in spellings else ""

    try:
        return Reader(given, **{name: value for name, value in options.items() if value is not None})
    except (ConfigError, DatasetError) as error:
        error.args = (_ADVICE_FOR_PYTHON.sub(respell, str(error)),)
        raise


def _hold_out(reader: Reader, split: str, fraction: float) -> Split:
    if split not in ("train", "val"):
        raise ConfigError(f"A validation fraction makes the splits train and val, so there is no split {split!r}.")
    held_out = is_held_out(reader.dataset.names, Split(reader, None).labels, fraction)
    if not held_out.any():
        raise DatasetError(f"No class in {reader.path} has two images, so none can be held out for validation.")
    return Split(reader, np.flatnonzero(held_out == (split == "val")))
