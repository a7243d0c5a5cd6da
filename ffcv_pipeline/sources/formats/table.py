"""A CSV, JSON Lines or Parquet table with a row for each image, which gives its path."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..._utils.text import format_list
from ...errors import DatasetError, Error
from .. import files, names
from ..archives.parquet import holds_bytes, open_parquet
from ..listing import Classes, Listing, Match, Priority, Refused, Split, skipped_notes
from ..location import Location, group_by_split, list_folder
from ..options import Options
from ..tables import columns
from ..tables.delimited import Delimited, plain
from ..tables.labels import Labels, parse_labels

OPTIONS = ("image_column", "label_column", "text_column", "split_column", "images")
_JSON_LINES = (".jsonl", ".ndjson")
_ROWS_TO_RECOGNISE = 20
_BOX_TITLES = {"xmin", "x1", "bbox", "box", "xcenter", "bboxx"}
_IMAGE_STRUCT = re.compile(r"\{'bytes': None, 'path': '(.*)'\}")  # Hugging Face's, as pandas writes it


class _Rows(NamedTuple):
    titles: list[str]
    lines: Sequence[int]
    cells: dict[str, list[Any]]  # by title


def detect(location: Location, options: Options) -> Match | None:
    """In a folder, a table counts if it is named metadata or after a split, or if an option asks for a table."""
    tables = location.with_suffix(".csv", ".tsv", *_JSON_LINES)
    metadata = [path for path in location.with_suffix("metadata.parquet") if path.stem.lower() == "metadata"]
    tables += [path for path in metadata if not holds_bytes(path)]
    is_asked_for = location.is_selection or options.format or options.names_columns
    if not location.is_selection:
        tables = [path for path in tables if not path.name.lower().startswith("loc_")]  # Kaggle's for ImageNet
    found: dict[str | None, dict[Path, Split]] = defaultdict(dict)
    groups = group_by_split(tables, options.split, location)
    for name, paths in groups.items():
        for path in paths:
            if is_asked_for or path.stem.lower() == "metadata" or (name and names.mentions(path.name, name)):
                for key, split in _splits(path, name, options, is_alone=name is None or len(groups) == 1).items():
                    found[key][path] = split
    return {name: _choose(splits, name, location) for name, splits in found.items()} or None


def _splits(path: Path, name: str | None, options: Options, is_alone: bool) -> Match:
    """`name` is the split that the file's name gives. Beside other splits' tables, only a column "split" beats it."""
    priority = Priority.TABLE if names.split_name(path.stem) == name else Priority.UNUSABLE
    if path.stem.lower() == "metadata":  # Until it can be read, the folders may or may not be the labels.
        priority = Priority.OVERRIDES_FOLDERS
    try:
        rows = _read(path, options)
        priority = Priority.UNUSABLE
        if not rows.lines:
            raise DatasetError(f"{path} has no rows. Give one for each image.")
        likely = [title for title, cells in rows.cells.items() if title and _holds_images(cells)]
        chosen = columns.choose(rows.titles, options, path, likely)
        rows.cells[chosen.image] = paths = [_as_path(cell) for cell in rows.cells[chosen.image]]
        if not likely and (ids := [*filter(None, paths)]):  # A column named id may be any table's.
            files.PathFinder.best(ids, _folders(path, name, options), path)
        unused = {
            title: cells
            for title, cells in rows.cells.items()
            if title not in chosen and (is_alone or options.split_column or plain(title) == "split")
        }
        title, splits = columns.find_splits(unused, options, path) or (None, None)
    except Error as error:
        return {name: Refused(f"table {path}", error, priority)}
    if splits is None and name is None and not options.split_column:
        splits = _splits_in_paths(paths, rows.cells[chosen.label] if chosen.label else ())
    if splits is None:
        return {name: Table(path, name, rows, range(len(rows.lines)), chosen, options)}
    groups: dict[str, list[int]] = defaultdict(list)
    for row, split in enumerate(splits):
        groups[split].append(row)
    of_no_split = groups.pop("", [])
    return {key: Table(path, key, rows, own, chosen, options, title, of_no_split) for key, own in groups.items()}


def _holds_images(cells: list[Any]) -> bool:
    return any(names.is_image(_as_path(cell)) for cell in cells[:_ROWS_TO_RECOGNISE])


def _as_path(cell: Any) -> str:
    """Empty if the cell names no image."""
    if isinstance(cell, str):
        return struct[1] if cell.startswith("{") and (struct := _IMAGE_STRUCT.fullmatch(cell)) else cell
    if isinstance(cell, dict):
        return _as_path(cell.get("path"))
    return str(cell) if type(cell) in (int, float) else ""


def _splits_in_paths(paths: list[str], labels: Sequence[Any]) -> list[str] | None:
    """Each row's split, if the paths part into folders such as train/ and test/ that are not their labels."""
    parents = [path.replace("\\", "/").removeprefix("./").rpartition("/")[0] for path in paths]
    parts = {parent: parent.split("/") for parent in set(parents) if parent}
    classes = {names.split_name(str(label)) for label in set(map(str, labels))}
    # Above the folders in which the paths differ, an absolute path may have any words.
    is_absolute = all(parent.startswith("/") for parent in parts)
    shared = os.path.commonpath(parts).count("/") + 1 if parts and is_absolute else 0
    for depth in range(shared, max(map(len, parts.values()), default=0)):
        split_of = {parent: _split_of_folder(own[depth]) if depth < len(own) else "" for parent, own in parts.items()}
        found = set(split_of.values())
        usual = found & {"train", "val", "test"} - classes
        if len(usual) > 1 or (usual and found == usual and depth == 0 and "train" not in usual):
            return [split_of.get(parent, "") for parent in parents]
    return None


def _split_of_folder(name: str) -> str:
    """The split is train for train2017 and train_images, but not for train_extra."""
    return names.split_name(re.sub(r"^(images?|imgs?)[-_ ]|([-_ ]?(images?|imgs?|set|data|\d{4}))$", "", name.lower()))


def _folders(table: Path, split: str | None, options: Options) -> list[Path]:
    """Where the paths may start from. Tables that give bare names usually stand beside a folder of images."""
    if options.images:
        return [options.images]
    beside = list_folder(table.parent).subfolders
    own = [folder for folder in beside if names.mentions(folder.name, split or "train")]
    shared = [folder for folder in beside if names.IMAGE_FOLDER.fullmatch(folder.name)]
    # A validation split is often a part of the training images.
    training = [folder for folder in beside if split == "val" and names.mentions(folder.name, "train") and not own]
    return [table.parent, *own, *shared, *training]


def _choose(splits: dict[Path, Split], name: str | None, location: Location) -> Split:
    exact = [path for path in splits if names.split_name(path.stem) in (name, "metadata")]
    usable = [path for path, split in splits.items() if not isinstance(split, Refused)]
    paths = [*splits] if location.is_selection else [path for path in exact if path in usable] or exact or usable
    if len(paths) < 2:
        return splits[(paths or [*splits])[0]]
    error = DatasetError(
        f"{location.path} has several tables: {format_list(path.name for path in paths)}. "
        "Give the one that you mean as the source."
    )
    return Refused(f"tables in {location.path}", error, Priority.TABLE)


class Table(Split):
    """The rows `own` of a table, which are the split `name`."""

    def __init__(
        self,
        path: Path,
        name: str | None,
        rows: _Rows,
        own: Sequence[int],
        chosen: columns.Chosen,
        options: Options,
        split_column: str | None = None,
        of_no_split: Sequence[int] = (),
    ) -> None:
        self._path, self._name, self._rows, self._own, self._chosen = path, name, rows, own, chosen
        self._options, self._split_column, self._of_no_split = options, split_column, of_no_split
        self.description = f"table {path}"
        overrides = path.stem.lower() == "metadata" and self._contradicts_folders()
        self.priority = Priority.OVERRIDES_FOLDERS if overrides else Priority.TABLE

    def classes(self, workers: int) -> Classes:
        """Without looking at the images, which need not even be there."""
        if self._chosen.label is None:
            raise DatasetError(f"{self._path} has no labels to number the other splits' by. Add --label-column.")
        return self._labels(self._rows_with_images()[0], self._chosen.label).classes

    def read(self, workers: int) -> Listing:
        (rows, notes), chosen = self._rows_with_images(), self._chosen
        paths = self._cells(chosen.image, rows)
        finder = files.PathFinder.best(paths, _folders(self._path, self._name, self._options), self._path)
        images = finder.files(paths, self._path)
        listing = Listing(images, notes=notes + columns.note_unused(self._rows.titles, (*chosen, self._split_column)))
        if finder.folder not in (self._path.parent, self._options.images):
            listing.notes.append(f"Found the table's images in {finder.folder}.")
        if self._path.stem.lower() == "metadata" and len(self._own) == len(self._rows.lines):
            unlisted = sorted(set(files.all_files(finder.folder).names) - set(images.names))
            listing.notes += skipped_notes({f"images that {self._path.name} does not name": unlisted})
        if chosen.label:
            self._labels(rows, chosen.label).add_to(listing)
        self._refuse_repeated_images(rows, listing)
        if chosen.text:
            columns.add_captions(listing, self._cells(chosen.text, rows), images.names.__getitem__)
        return listing

    def _cells(self, title: str, rows: Sequence[int]) -> list[Any]:
        cells = self._rows.cells[title]
        return [cells[row] for row in rows]

    def _contradicts_folders(self) -> bool:
        """Whether the images lie in several folders that are not their labels."""
        if self._chosen.label is None:
            return False
        rows = zip(
            *(map(str, self._cells(title, self._own)) for title in (self._chosen.image, self._chosen.label)),
            strict=True,
        )
        pairs = {(path.replace("\\", "/").rpartition("/")[0], label) for path, label in rows if names.is_image(path)}
        folders, labels = len({folder for folder, _ in pairs}), len({label for _, label in pairs})
        return folders > 1 and len(pairs) > min(folders, labels)

    def _refuse_repeated_images(self, rows: Sequence[int], listing: Listing) -> None:
        """An image may come again with another caption, but not with another label or box."""
        has_boxes = not _BOX_TITLES.isdisjoint(map(plain, self._rows.titles))
        labels, first = listing.labels, dict[str, int]()
        for index, name in enumerate(listing.images.names if labels is not None or has_boxes else ()):
            earlier = first.setdefault(name, index)
            if earlier != index and (has_boxes or (labels is not None and labels[earlier] != labels[index])):
                lines = " and ".join(str(self._rows.lines[rows[each]]) for each in (earlier, index))
                raise DatasetError(
                    f"Lines {lines} of {self._path} give {name} two {'boxes' if has_boxes else 'labels'}. Give each "
                    "image one row. Boxes are read from COCO's JSON, and several labels can be written with "
                    "DatasetWriter."
                )

    def _labels(self, rows: Sequence[int], title: str) -> Labels:
        return parse_labels(
            self._cells(title, rows),
            self._cells(self._chosen.image, rows),
            lambda index: f"Line {self._rows.lines[rows[index]]} of {self._path}",
            self._options,
        )

    def _rows_with_images(self) -> tuple[list[int], list[str]]:
        """Leaves out totals and remarks, which are not named as images are and lead to no file. Also gives notes."""
        paths = self._rows.cells[self._chosen.image]
        failed = columns.is_failed_download(self._rows.cells, len(paths))
        own = [row for row in self._own if not failed[row]]
        rows = [row for row in own if paths[row]]
        if not rows:
            raise DatasetError(
                f"The column {self._chosen.image!r} of {self._path} holds no paths. Name another with --image-column."
            )
        odd = [row for row in rows if not names.is_image(paths[row])]
        if 0 < len(odd) < len(rows):
            finders = [*map(files.PathFinder, _folders(self._path, self._name, self._options))]
            remarks = {row for row in odd if not any(finder.find(paths[row]) for finder in finders)}
            rows = [row for row in rows if row not in remarks]
        without_image = sorted(set(own).difference(rows)) if len(rows) < len(own) else []
        return rows, columns.note_failed(len(self._own) - len(own)) + [
            f"Warning: passed over lines of {self._path.name} that name no {what}: "
            f"{format_list(self._rows.lines[row] for row in which)}."
            for what, which in (("image", without_image), ("split", self._of_no_split))
            if which
        ]


def _read(path: Path, options: Options) -> _Rows:
    if path.suffix.lower() != ".parquet":
        return (_read_json_lines if path.suffix.lower() in _JSON_LINES else _read_delimited)(path, options)
    with open_parquet(path) as file:
        return _Rows(
            file.schema_arrow.names, range(1, file.metadata.num_rows + 1), file.read(use_threads=False).to_pydict()
        )


def _read_delimited(path: Path, options: Options) -> _Rows:
    wanted = {plain(options.image_column)} if options.image_column else set(columns.IMAGE_TITLES)
    table = Delimited(path, options.encoding, lambda titles: not wanted.isdisjoint(map(plain, titles)))
    if any(map(names.is_image, table.titles)):
        raise DatasetError(f"{path} has no heading. Add a first row that names the columns, such as: path,label")
    lines: list[int] = []
    by_place: list[list[str]] = [[] for _ in table.titles]
    width = max((place + 1 for place, title in enumerate(table.titles) if title), default=0)
    for line, cells in table.rows(quotes_span_lines=True):
        if any(cells[width:]) and any(map(names.is_image, cells)):
            raise DatasetError(
                f"{path}, line {line}: the row has more cells than the heading has titles. Put a cell that holds the "
                "separator between quotation marks, or give the column a title."
            )
        lines.append(line)
        for column, cell in zip(by_place, cells, strict=False):
            column.append(cell)
    return _Rows(table.titles, lines, dict(zip(table.titles, by_place, strict=True)))


def _read_json_lines(path: Path, options: Options) -> _Rows:
    rows = {}
    for number, line in enumerate(files.read_lines(path, options.encoding), 1):
        if not line.strip():
            continue
        try:
            rows[number] = json.loads(line)
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", error)
            raise DatasetError(f"{path}, line {number} is not JSON ({problem}). Give one object a line.") from error
        if not isinstance(rows[number], dict):
            raise DatasetError(f'{path}, line {number} is not an object such as {{"file_name": "a.jpg", "label": 0}}.')
    titles = [*dict.fromkeys(title for row in rows.values() for title in row)]
    return _Rows(titles, [*rows], {title: [row.get(title) for row in rows.values()] for title in titles})
