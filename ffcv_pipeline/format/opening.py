"""Opening the files of a dataset."""

from ..storage.remote.cache import DiskCache
from ..storage.remote.requests import for_each
from ..storage.remote.urls import is_url
from . import names
from .agreement import check_agreement, in_shard_order
from .joined import JoinedTables
from .local_file import LocalFile
from .tables import Tables

_OPENED_AT_ONCE = 16


def open_tables(given: names.Names, cache: DiskCache | None = None) -> Tables:
    """The tables of one file, or of several as one. A shard needs the others, unless its name is `names.Alone`."""
    items = names.as_list(given)
    paths = names.resolve(items)
    opened: dict[str, Tables] = {}

    def open_one(path: str) -> None:
        tables = opened[path] = Tables(path, cache)
        if len(paths) > 1 and isinstance(tables.origin, LocalFile):
            tables.origin.release()

    for_each(open_one, paths, threads=_OPENED_AT_ONCE if any(map(is_url, paths)) else 1)
    parts = [opened[path] for path in paths]
    if not (isinstance(given, names.Alone) and paths == items):
        parts = in_shard_order(parts)
    check_agreement(parts)
    return parts[0] if len(parts) == 1 else JoinedTables(names.title(items, paths), parts)
