"""Parquet files. An image is its bytes, its path or, as Hugging Face stores it, a struct of `bytes` and `path`."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._utils.extras import require
from ..errors import DatasetError
from . import columns, gaps, mixing, names, numbered
from .listing import Content, Extent, Images, Listing, Split
from .options import Options

_ROWS_A_READ = 16
_READ_BUFFER = 1 << 20
_ROWS_A_PAGE = 1024  # Writers check the size of a Parquet page only this often, and a reader holds a whole page.
_MEMORY_FOR_READERS = 1 << 26
_FEWEST_READERS, _MOST_READERS = 4, 32


class _RowGroup(NamedTuple):
    path: Path
    number: int
    rows: int
    size: int


class ParquetFiles(Split):
    understands = ("image_column", "label_column", "text_column", "images")

    def __init__(self, paths: list[Path], options: Options) -> None:
        self._paths, self._options = paths, options
        self.path = paths[0].parent
        self.layout = f"Parquet files ({names.some((path.name for path in paths), 1)})"

    def list(self, workers: int) -> Listing:
        groups, declared = [], None
        image_names: list[str] = []
        labels: list[Any] = []
        texts: list[Any] = []
        titles: set[str] = set()
        with _opened(self._paths[0]) as file:
            chosen = _choose(self._paths[0], file, self._options)
        for path in self._paths:
            with _opened(path) as file:
                for collected, own in zip((image_names, labels, texts), _read_columns(path, file, chosen), strict=True):
                    collected += own
                if labels and {type(labels[0]), type(labels[-1])} == {int, str}:
                    raise DatasetError(
                        f"Of {self._paths[0].name} and {path}, one has integers as its labels and the other names. "
                        "Keep only the files of one dataset in the folder."
                    )
                titles.update(file.schema_arrow.names)
                own_classes = _declared_classes(file, chosen.label)
                if declared and own_classes and any(a != b for a, b in zip(declared, own_classes, strict=False)):
                    raise DatasetError(
                        f"{path} gives its labels other class names than the files before it do, so one number would "
                        "stand for two classes. Keep only the files of one dataset in the folder."
                    )
                declared = max(declared or [], own_classes or [], key=len) or None
                for number in range(file.num_row_groups):
                    group = file.metadata.row_group(number)
                    groups.append(_RowGroup(path, number, group.num_rows, group.total_byte_size))
        rows = _Rows(groups, image_names, chosen.image, self._options.images)
        listing = Listing(rows, notes=[*gaps.notes(self._paths), *columns.note_unused(titles, chosen)])
        if labels:
            _label(listing, labels, declared, rows.row)
        if texts:
            listing.values["text"] = captions = columns.Captions(texts, rows.where)
            listing.notes += captions.notes
        return listing


def _label(listing: Listing, values: list[Any], declared: list[str] | None, where: Callable[[int], str]) -> None:
    labels, listing.classes, listing.numbered, notes = columns.labels_of(values, listing.images.names, where)
    listing.labels = labels
    listing.notes += notes
    if declared and listing.numbered:
        listing.classes = numbered.classes_of(labels, listing.images.names, declared)
        if len(declared) < len(listing.classes.names):
            listing.notes.append(
                f"Warning: the files name {len(declared):,} classes but have labels up to {labels.max():,}, "
                "so those names are not used."
            )


class _Rows(Images):
    """Rows can be read only in order within a row group, so a shuffle reads several groups side by side."""

    def __init__(self, groups: list[_RowGroup], image_names: list[str], column: str, folder: Path | None) -> None:
        self._groups, self.names, self._column, self._folder = groups, image_names, column, folder
        self._starts = np.cumsum([0, *(group.rows for group in groups)])
        self.sizes = np.array([group.size for group in groups], np.int64)
        self.modified = max((path.stat().st_mtime_ns for path in {group.path for group in groups}), default=0)

    def where(self, index: int) -> str:
        return f"{self.names[index]} in {self._groups[self._group_of(index)].path}"

    def row(self, index: int) -> str:
        number = self._group_of(index)
        path = self._groups[number].path
        first = next(first for first, group in enumerate(self._groups) if group.path == path)
        return f"Row {index - self._starts[first]} of {path}"

    def fetch(self, chosen: np.ndarray, shuffle: np.random.Generator | None) -> Iterator[tuple[int, Content]]:
        runs = self._by_group(chosen)
        if shuffle is None:
            return (row for run in runs for row in self._read(run))
        page_size = max(group.size * min(_ROWS_A_PAGE / max(group.rows, 1), 1) for group in self._groups)
        readers = int(np.clip(_MEMORY_FOR_READERS // max(page_size, 1), _FEWEST_READERS, _MOST_READERS))
        return mixing.mix(runs, self._read, readers, shuffle)

    def probe(self, chosen: np.ndarray, count: int) -> Iterator[tuple[int, Content]]:
        return mixing.probe(self._by_group(chosen), self._read, count)

    def _group_of(self, index: int) -> int:
        return int(self._starts.searchsorted(index, side="right")) - 1

    def _by_group(self, chosen: np.ndarray) -> list[np.ndarray]:
        return [run for run in np.split(chosen, chosen.searchsorted(self._starts[1:-1])) if len(run)]

    def _read(self, run: np.ndarray) -> Iterator[tuple[int, Content]]:
        """Ascending rows of one group."""
        number = self._group_of(run[0])
        group, end = self._groups[number], int(self._starts[number])
        with _opened(group.path) as file:
            batches = file.iter_batches(_ROWS_A_READ, [group.number], [self._column], use_threads=False)
            for index in map(int, run):
                while index >= end:
                    images = next(batches).column(0)
                    end += len(images)
                yield index, _content(images[index - end].as_py(), self._folder or group.path.parent)


def _content(image: Any, folder: Path) -> Content:
    if image and isinstance(image, str):
        return Extent(str(folder / image))
    if not isinstance(image, dict):
        return image or b""
    if image.get("bytes") is None and image.get("path"):  # The format lets a row refer to a file.
        return Extent(str(folder / image["path"]))
    return image.get("bytes") or b""


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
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


def holds_images(path: Path) -> bool:
    with _opened(path) as file:
        return any("binary" in kind for kind in _kinds(file).values())


def _choose(path: Path, file: Any, options: Options) -> columns.Chosen:
    titles, kinds = file.schema_arrow.names, _kinds(file)
    likely = [title for title in titles if "binary" in kinds.get(f"{title}.bytes", kinds.get(title, ""))]
    if "image" in likely and "int" in kinds.get("label", "") and not (options.names_columns or options.no_labels):
        return columns.Chosen("image", "label", None)  # A set for classification gets its captions only on request.
    return columns.choose(titles, options, path, likely)


def _kinds(file: Any) -> dict[str, str]:
    """Arrow's name for the type of each column, and of each member of a struct, as "image.bytes"."""
    flat = [member for column in file.schema_arrow for member in column.flatten()]
    return {member.name: str(member.type) for member in flat if not str(member.type).startswith(("struct", "list"))}


def _read_columns(path: Path, file: Any, chosen: columns.Chosen) -> tuple[list[str], list[Any], list[Any]]:
    """The images' names, the labels and the texts. A column that is not wanted gives an empty list."""
    titles, kinds = file.schema_arrow.names, _kinds(file)
    if absent := [title for title in chosen if title and title not in titles]:
        raise DatasetError(f"{path} has no column {absent[0]!r}, as the files before it do. {columns.listed(titles)}")
    forms = (f"{chosen.image}.bytes", f"{chosen.image}.path", chosen.image)
    if not any(word in kinds.get(form, "") for form in forms for word in ("binary", "string")):
        raise DatasetError(
            f"The column {chosen.image!r} of {path} holds neither the bytes nor the path of an image. "
            f"{columns.listed(titles)} Name another with --image-column."
        )

    def read(title: str | None) -> list[Any]:
        if title is None:
            return []
        table = file.read([title], use_threads=False)
        return (table if title in titles else table.flatten())[title].to_pylist()

    paths = read(next((form for form in forms[1:] if "string" in kinds.get(form, "")), None))
    image_names = [name or f"row {row}" for row, name in enumerate(paths or [None] * file.metadata.num_rows)]
    return image_names, read(chosen.label), read(chosen.text)


def _declared_classes(file: Any, label: str | None) -> list[str] | None:
    try:
        declared = json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"][label]["names"]
    except (KeyError, TypeError, ValueError):
        return None
    return [str(name) for name in declared] if isinstance(declared, list) else None
