"""Opening a file as far as that is possible without the user's classes."""

import os

from ..format import Tables
from ..format.layout import TypeId
from ..reader import Reader


def open_file(path: str | os.PathLike[str]) -> tuple[Tables, Reader | None]:
    """There is no reader for a file with custom fields: their classes decide where each column of metadata lies."""
    tables = Tables(path)
    if TypeId.CUSTOM in tables.type_ids:
        return tables, None
    del tables  # The reader parses its own.
    reader = Reader(path)
    return reader.tables, reader
