"""Opening a Parquet file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._utils.extras import require
from ...errors import DatasetError, MissingExtraError

_READ_BUFFER = 1 << 20


@contextlib.contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    arrow = require("pyarrow", "parquet", "Reading Parquet files")
    parquet = require("pyarrow.parquet", "parquet", "Reading Parquet files")
    try:
        with path.open("rb") as stream:
            yield parquet.ParquetFile(stream, buffer_size=_READ_BUFFER, pre_buffer=False)
    except (arrow.ArrowException, OSError, StopIteration) as error:
        raise DatasetError(
            f"{path} cannot be read as Parquet ({str(error).strip().rstrip('.')}). "
            "Download it again; after a git clone, run `git lfs pull`."
        ) from error


def holds_bytes(path: Path) -> bool:
    """Whether the file has images in it, and is not only about them. One that cannot be read counts as having none."""
    with contextlib.suppress(DatasetError, MissingExtraError), open_parquet(path) as file:
        return any("binary" in str(column.type) for column in file.schema_arrow)
    return False
