"""Opening whatever a user gives as a dataset: our files, or a source of images to load in place."""

import contextlib
import glob
import itertools
import os
import warnings
from collections.abc import Mapping
from typing import Any

from .._utils.credentials import without_credentials
from ..errors import ConfigError, DatasetError
from ..fields import Field
from ..format import layout
from ..storage.names import Names, as_list
from ..storage.remote.cache import DiskCache
from ..storage.remote.urls import is_url
from . import names
from .dataset import Dataset
from .formats.ffcv.dataset import FfcvDataset
from .formats.ffcv.files import FfcvFiles
from .in_place.dataset import InPlaceDataset
from .in_place.source import lister, needs_conversion
from .location import expand_braces
from .options import Options
from .splits import split_names

_OUR_SUFFIXES = (".ffcv", ".beton")
_SOURCE_SUFFIXES = (".tar", ".parquet", ".csv", ".tsv", ".json", ".jsonl", ".txt", ".yaml", ".yml", *names.COMPRESSED)
_MATCHES_LOOKED_AT = 32


def open_dataset(
    given: Names | Dataset,
    custom_fields: Mapping[str, type[Field]] | None = None,
    cache: DiskCache | None = None,
    **options: Any,
) -> Dataset:
    """`options` are those of `write`, and apply only to a source."""
    if isinstance(given, Dataset):
        if options:
            raise ConfigError(f"{given.path} is open already, so {next(iter(options))} must be given to its Reader.")
        return given
    if not is_source(given):
        return FfcvDataset(open_files(given, cache, **options), custom_fields)
    relist = lister(as_list(given), options)
    images = relist()
    for note in images.notes:
        if note.startswith("Warning: "):
            warnings.warn(f"{images.path}: {note.removeprefix('Warning: ')}", stacklevel=3)
    return InPlaceDataset(images, cache, relist)


def open_files(given: Names, cache: DiskCache | None = None, **options: Any) -> FfcvFiles:
    try:
        files = FfcvFiles(given, cache)
    except DatasetError as error:
        if is_url(first := as_list(given or [""])[0]) and f"{without_credentials(first)} is a folder" in str(error):
            advice = needs_conversion([first], Options(), "a folder of images must be on a disk")
            raise DatasetError(f"{error} {advice}") from None
        raise
    if unused := [name for name, value in options.items() if value is not None and value is not False]:
        raise ConfigError(
            f"{unused[0]} applies only to images that are loaded in place, but {files.path} has been converted. Give "
            "that option to `ffcv-pipeline write`, or choose samples with a Loader's indices."
        )
    return files


def is_source(given: Names) -> bool:
    """Whether it names images, tables or archives, and not our files. The first name decides."""
    name = next(iter(as_list(given)), "")
    if is_url(name):
        return _is_named_as_source(without_credentials(name))
    if isinstance(given, str | os.PathLike) and names.is_image(name) and os.path.isfile(name):
        return False  # One photo is more likely a mistake than a dataset.
    paths = [name] if os.path.lexists(name) or not name else _first_matches(name)
    if len(paths) == 1 and os.path.isdir(paths[0]):
        return not _holds_only_our_files(paths[0])
    return not any(map(_is_our_file, paths)) and any(os.path.isdir(path) or _is_named_as_source(path) for path in paths)


def splits_of(given: Names) -> list[str]:
    """The names of the splits that a local source has to choose from. It is empty for anything that is one split."""
    source = as_list(given)
    return split_names(source) if is_source(given) and not any(map(is_url, source)) else []


def _first_matches(pattern: str) -> list[str]:
    first = os.path.expanduser(next(iter(expand_braces(pattern))))
    return list(itertools.islice(glob.iglob(first, recursive=True), _MATCHES_LOOKED_AT)) or [first]


def _is_named_as_source(name: str) -> bool:
    return name.lower().endswith(_SOURCE_SUFFIXES) or names.is_image(name)


def _is_our_file(path: str) -> bool:
    if path.lower().endswith(_OUR_SUFFIXES):
        return True
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            head = file.read(8)
            return head[:2] == layout.VERSION.to_bytes(2, "little") and layout.is_page_size(
                int.from_bytes(head[4:], "little")
            )
    return False


def _holds_only_our_files(folder: str) -> bool:
    """Then the error for a folder that is given in place of a file helps more than that about missing images."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        suffixes = [
            entry.name.lower().endswith(_OUR_SUFFIXES) for entry in itertools.islice(entries, _MATCHES_LOOKED_AT)
        ]
        return bool(suffixes) and all(suffixes)
    return False
