"""From what a user gives as a dataset, which may be a file, a URL, a pattern or a list of those, to its files."""

import errno
import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from .._utils.credentials import without_credentials
from ..errors import DatasetError
from .remote.failures import is_missing
from .remote.objects import retried
from .remote.urls import find_objects, is_url, open_url, restore_url

Name = str | os.PathLike[str]
Names = Name | Sequence[Name]

_WILDCARD = re.compile(r"[*?[]")


class Alone(str):
    """The name of a file that is to be looked at by itself, even if it is one shard of several."""


def resolve(given: Names) -> list[str]:
    """The files, in the order given. A pattern's matches are in natural order, with `part-2` before `part-10`."""
    names = [name for item in as_list(given) for name in _expand(item)]
    if not names:
        raise DatasetError("The list of dataset files is empty. Give at least one.")
    seen: dict[str, str] = {}
    for name in names:
        if (identity := name if is_url(name) else os.path.realpath(name)) in seen:
            also = "" if seen[identity] == name else f", once as {seen[identity]}"
            raise DatasetError(
                without_credentials(f"{name} is named twice{also}. ")
                + "Name each file once; a Loader's indices or weights can repeat samples."
            )
        seen[identity] = name
    return names


def as_list(given: Names) -> list[str]:
    if isinstance(given, str | bytes | os.PathLike) or not isinstance(given, Iterable):
        return [os.fsdecode(given)]
    names = [os.fsdecode(name) for name in given]
    return sorted(names, key=_natural) if isinstance(given, set | frozenset) else names  # Ranks must agree.


def title(given: list[str], files: list[str]) -> str:
    """What messages call the whole dataset."""
    if len(files) == 1 or len(given) == 1:
        return without_credentials(files[0] if len(files) == 1 else given[0])
    return f"{without_credentials(files[0])} and {len(files) - 1:,} more file{'s' * (len(files) > 2)}"


def _expand(name: str) -> list[str]:
    """A file that has the very name comes first, whatever characters are in it."""
    if is_url(name):
        return _expand_url(name)
    if os.path.lexists(name):
        return [name]
    if url := restore_url(name):
        shown = without_credentials(url)
        raise FileNotFoundError(errno.ENOENT, "A URL has lost a slash, as happens in a Path. Give it as text", shown)
    name = os.path.expanduser(name)
    if not _WILDCARD.search(name):
        return [name]
    folder = next((parent for parent in Path(name).parents if parent.is_dir()), Path())
    pattern = Path(glob.escape(str(folder))) / Path(name).relative_to(folder)
    matches = [match for match in glob.glob(str(pattern), recursive=True) if not os.path.isdir(match)]
    if not (matches := _finished(matches)):
        raise FileNotFoundError(errno.ENOENT, "No file has this name or matches it as a pattern", name)
    return matches


def _expand_url(url: str) -> list[str]:
    after_host = without_credentials(url).partition("://")[2].partition("/")[2]
    if not _WILDCARD.search(after_host):
        return [url]
    filesystem, path = open_url(url)

    def find() -> list[str]:
        filesystem.invalidate_cache()
        try:
            if "*" not in after_host and filesystem.info(path)["type"] == "file":
                return [path]
        except FileNotFoundError as error:
            if not is_missing(error):
                raise
        return find_objects(filesystem, path)

    if not (matches := _finished(retried(url, find))):
        raise DatasetError(f"No object matches {without_credentials(url)}. Check the pattern.")
    # Where it can be, the match is put into the URL as it was given, which keeps a host and a login.
    before, found, after = url.partition(path)
    return [before + match + after if found else filesystem.unstrip_protocol(match) for match in matches]


def _finished(matches: list[str]) -> list[str]:
    """In natural order, without the files that a writer is still at work on."""
    return sorted((match for match in matches if not match.endswith(".partial")), key=_natural)


def _natural(name: str) -> tuple[list[str | int], str]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split("([0-9]+)", name))], name
