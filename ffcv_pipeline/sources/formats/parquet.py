"""Parquet files. An image is its bytes, its path or, as Hugging Face stores it, a struct of `bytes` and `path`."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import DatasetError, MissingExtraError
from ..archives import shards, shuffle
from ..archives.parquet import holds_bytes, open_parquet
from ..listing import Content, Extent, Images, Listing, Match, Names, Priority, Split
from ..location import Location
from ..options import Options
from ..tables import columns
from ..tables.labels import Labels, numbered_classes, parse_labels

OPTIONS = ("image_column", "label_column", "text_column", "split_column", "images", "allow_missing_shards")
_ROWS_A_READ = 16
_ROWS_A_PAGE = 1024  # Writers check the size of a Parquet page only this often, and a reader holds a whole page.
_MEMORY_FOR_READERS = 1 << 26
_FEWEST_READERS, _MOST_READERS = 4, 32


class _RowGroup(NamedTuple):
    path: Path
    number: int
    rows: int
    size: int


def detect(location: Location, options: Options) -> Match | None:
    groups = shards.find(location, options, [".parquet"])
    groups = {name: group for name, group in groups.items() if not _is_metadata(group.paths[0])}
    match: Match = {name: ParquetFiles(group, options) for name, group in groups.items()}
    for group in groups.values() if len(groups) == 1 or options.split_column else ():
        with contextlib.suppress(DatasetError, MissingExtraError):  # Reading the split reports it.
            match = _by_split_column(group, options) or match
    return match or None


def _is_metadata(path: Path) -> bool:
    """Hugging Face keeps a table of paths in metadata.parquet, and img2dataset one beside each shard or folder."""
    is_beside = path.stem.lower() == "metadata" or path.with_suffix(".tar").exists() or path.with_suffix("").is_dir()
    return is_beside and not holds_bytes(path)


def _by_split_column(group: shards.Shards, options: Options) -> Match | None:
    cells: dict[str, list[Any]] = defaultdict(list)
    for path in group.paths:
        with open_parquet(path) as file:
            titles = [title for title in file.schema_arrow.names if columns.may_name_splits(title, options)]
            if not titles or (cells and set(titles) != set(cells)):
                cells.clear()
                break
            for title, values in file.read(titles, use_threads=False).to_pydict().items():
                cells[title] += values
    if not (found := columns.find_splits(cells, options, group.paths[0])):
        return None
    splits = np.array(found[1])
    return {name: ParquetFiles(group, options, (found[0], splits, name)) for name in set(found[1]) - {""}}


class ParquetFiles(Split):
    """`part` is a column that names splits, each row's split, and the name of this one."""

    priority = Priority.ARCHIVES

    def __init__(self, group: shards.Shards, options: Options, part: tuple[str, np.ndarray, str] | None = None) -> None:
        self._shards, self._paths, self._options, self._part = group, group.paths, options, part
        self.description = f"Parquet files {group}"

    def read(self, workers: int) -> Listing:
        notes, groups, declared = self._shards.check(), [], None
        image_names: list[str] = []
        labels: list[Any] = []
        texts: list[Any] = []
        titles: set[str] = set()
        failed: list[bool] = []
        counts = []
        with open_parquet(self._paths[0]) as file:
            chosen = _choose(self._paths[0], file, self._options)
        for path in self._paths:
            with open_parquet(path) as file:
                for collected, own in zip((image_names, labels, texts), _read_columns(path, file, chosen), strict=True):
                    collected += own
                if labels and {type(labels[0]), type(labels[-1])} == {int, str}:
                    raise DatasetError(
                        f"Of {self._paths[0].name} and {path}, one has integers as its labels and the other names. "
                        "Keep only the files of one dataset in the folder."
                    )
                titles.update(file.schema_arrow.names)
                counts.append(file.metadata.num_rows)
                status = file.read(["status"], use_threads=False).to_pydict() if "status" in titles else {}
                failed += columns.is_failed_download(status, counts[-1])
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
        if self._part and (count := int((self._part[1] == "").sum())):
            notes.append(f"Warning: passed over rows that name no split: {count:,}.")
        is_own = self._part[1] == self._part[2] if self._part else np.ones(len(failed), bool)
        kept = np.flatnonzero(is_own & ~np.array(failed, bool))
        notes += columns.note_failed(int(is_own.sum()) - len(kept))
        rows = _Rows(groups, kept, [image_names[row] for row in kept], chosen.image, self._options.images)
        listing = Listing(rows, notes=notes + columns.note_unused(titles, (*chosen, self._part and self._part[0])))
        if not len(kept):
            return listing
        self._shards.refuse_repeats(rows, np.diff(kept.searchsorted(np.cumsum([0, *counts]))).tolist())
        if labels:
            _label(listing, parse_labels([labels[row] for row in kept], rows.names, rows.row, self._options), declared)
        if texts:
            columns.add_captions(listing, [texts[row] for row in kept], rows.where)
        return listing


def _label(listing: Listing, parsed: Labels, declared: list[str] | None) -> None:
    parsed.add_to(listing)
    labels = parsed.labels
    if declared and listing.numbered:
        listing.classes = numbered_classes(labels, listing.images.names, declared)
        if len(declared) < len(listing.classes.names):
            listing.notes.append(
                f"Warning: the files name {len(declared):,} classes but have labels up to {labels.max():,}, "
                "so those names are not used."
            )


class _Rows(Images):
    """Rows can be read only in order within a row group, so a shuffle reads several groups side by side.

    Image i is the row `rows[i]`, counted through all groups.
    """

    def __init__(
        self, groups: list[_RowGroup], rows: np.ndarray, image_names: list[str], column: str, folder: Path | None
    ) -> None:
        self._groups, self._column, self._folder = groups, column, folder
        self.names = Names(Names.pack([name.replace("\0", "\\0") for name in image_names]))
        self._rows, self._first_rows = rows, np.cumsum([0, *(group.rows for group in groups)])
        self._starts = rows.searchsorted(self._first_rows)  # each group's first image
        self.origin = "/".join(groups[0].path.parts[-2:]) if groups else ""

    def stat(self) -> tuple[np.ndarray, int]:
        modified = max(path.stat().st_mtime_ns for path in {group.path for group in self._groups})
        return np.array([group.size for group in self._groups], np.int64), modified

    def where(self, index: int) -> str:
        return f"{self.names[index]} in {self._groups[self._group_of(index)].path}"

    def row(self, index: int) -> str:
        number = self._group_of(index)
        path = self._groups[number].path
        first = next(first for first, group in enumerate(self._groups) if group.path == path)
        return f"Row {self._rows[index] - self._first_rows[first]} of {path}"

    def fetch(self, chosen: np.ndarray, rng: np.random.Generator | None) -> Iterator[tuple[int, Content]]:
        page_size = max(group.size * min(_ROWS_A_PAGE / max(group.rows, 1), 1) for group in self._groups)
        readers = int(np.clip(_MEMORY_FOR_READERS // max(page_size, 1), _FEWEST_READERS, _MOST_READERS))
        return shuffle.mix(shuffle.cut(chosen, self._starts), self._read, readers, rng)

    def probe(self, chosen: np.ndarray, count: int) -> Iterator[tuple[int, Content]]:
        return shuffle.probe(shuffle.cut(chosen, self._starts), self._read, count)

    def _group_of(self, index: int) -> int:
        return int(self._starts.searchsorted(index, side="right")) - 1

    def _read(self, run: np.ndarray) -> Iterator[tuple[int, Content]]:
        """Ascending rows of one group."""
        number = self._group_of(run[0])
        group, end = self._groups[number], int(self._first_rows[number])
        with open_parquet(group.path) as file:
            batches = file.iter_batches(_ROWS_A_READ, [group.number], [self._column], use_threads=False)
            for index, row in zip(run.tolist(), self._rows[run].tolist(), strict=True):
                while row >= end:
                    images = next(batches).column(0)
                    end += len(images)
                yield index, _content(images[row - end].as_py(), self._folder or group.path.parent)


def _content(image: Any, folder: Path) -> Content:
    if image and isinstance(image, str):
        return Extent(str(folder / image))
    if not isinstance(image, dict):
        return image or b""
    if image.get("bytes") is None and image.get("path"):  # The format lets a row refer to a file.
        return Extent(str(folder / image["path"]))
    return image.get("bytes") or b""


def _choose(path: Path, file: Any, options: Options) -> columns.Chosen:
    titles, kinds = file.schema_arrow.names, _kinds(file)
    likely = [title for title in titles if "binary" in kinds.get(f"{title}.bytes", kinds.get(title, ""))]
    is_chosen = options.image_column or options.label_column or options.text_column
    if "image" in likely and "int" in kinds.get("label", "") and not (is_chosen or options.no_labels):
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
