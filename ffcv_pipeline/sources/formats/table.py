"""A CSV or JSON Lines table with a row for each image, which gives its path."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..._utils.text import format_list
from ...errors import ConfigError, DatasetError
from .. import columns, files, names
from ..delimited import Delimited, plain
from ..labels import Labels, parse_labels
from ..listing import Classes, Listing, Match, Priority, Refused, Split, skipped_notes
from ..location import Location, group_by_split, list_folder
from ..options import Options

OPTIONS = ("image_column", "label_column", "text_column", "images")
_JSON_LINES = (".jsonl", ".ndjson")
_ROWS_TO_RECOGNISE = 20


class _Rows(NamedTuple):
    titles: list[str]
    lines: Sequence[int]
    cells: dict[str, list[Any]]  # by title


def detect(location: Location, options: Options) -> Match | None:
    """In a folder, a table counts if it is named metadata or after a split, or if an option asks for a table."""
    tables = location.with_suffix(".csv", ".tsv", *_JSON_LINES)
    is_asked_for = location.is_selection or options.format or options.names_columns
    if not location.is_selection:
        tables = [path for path in tables if not path.name.lower().startswith("loc_")]  # Kaggle's for ImageNet
    found: dict[str | None, dict[Path, Split]] = defaultdict(dict)
    for name, paths in group_by_split(tables, options.split, location).items():
        for path in paths:
            if is_asked_for or path.stem.lower() == "metadata" or (name and names.mentions(path.name, name)):
                for key, split in _splits(path, name, options).items():
                    found[key][path] = split
    return {name: _choose(splits, name, location) for name, splits in found.items()} or None


def _splits(path: Path, name: str | None, options: Options) -> Match:
    """`name` is the split that the file's name gives."""
    priority = Priority.TABLE if names.split_name(path.stem) == name else Priority.UNUSABLE
    try:
        rows = _read_json_lines(path, options) if path.suffix.lower() in _JSON_LINES else _read_delimited(path, options)
        priority = Priority.UNUSABLE
        if not rows.lines:
            raise DatasetError(f"{path} has no rows. Give one for each image.")
        first = {title: map(str, cells[:_ROWS_TO_RECOGNISE]) for title, cells in rows.cells.items()}
        likely = [title for title, cells in first.items() if title and any(map(names.is_image, cells))]
        chosen = columns.choose(rows.titles, options, path, likely)
    except (DatasetError, ConfigError) as error:
        return {name: Refused(f"table {path}", error, priority)}
    title = next((title for title in rows.titles if plain(title) == "split"), None)
    groups: dict[str | None, list[int]] = defaultdict(list)
    for row, value in enumerate(rows.cells[title] if title else ()):
        groups[None if value is None else names.split_name(str(value)) or None].append(row)
    of_no_split = groups.pop(None, [])
    if not groups:
        return {name: Table(path, name, rows, range(len(rows.lines)), chosen, options)}
    return {key: Table(path, key, rows, own, chosen, options, title, of_no_split) for key, own in groups.items()}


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
        finder = files.PathFinder.best(paths, self._folders(), self._path)
        images = finder.files(paths, self._path)
        listing = Listing(images, notes=notes + columns.note_unused(self._rows.titles, (*chosen, self._split_column)))
        if finder.folder not in (self._path.parent, self._options.images):
            listing.notes.append(f"Found the table's images in {finder.folder}.")
        if self._path.stem.lower() == "metadata" and len(self._own) == len(self._rows.lines):
            unlisted = sorted(set(files.all_files(finder.folder).names) - set(images.names))
            listing.notes += skipped_notes({f"images that {self._path.name} does not name": unlisted})
        if chosen.label:
            self._labels(rows, chosen.label).add_to(listing)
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

    def _folders(self) -> list[Path]:
        """Where the paths may start from. Tables that give bare names usually stand beside a folder of images."""
        if self._options.images:
            return [self._options.images]
        beside = list_folder(self._path.parent).subfolders
        own = [folder for folder in beside if names.mentions(folder.name, self._name or "train")]
        return [self._path.parent, *own, *(folder for folder in beside if folder.name.lower() == "images")]

    def _labels(self, rows: Sequence[int], title: str) -> Labels:
        return parse_labels(
            self._cells(title, rows),
            self._cells(self._chosen.image, rows),
            lambda index: f"Line {self._rows.lines[rows[index]]} of {self._path}",
        )

    def _rows_with_images(self) -> tuple[list[int], list[str]]:
        """Leaves out totals and remarks, which are not named as images are and lead to no file. Also gives notes."""
        paths = self._rows.cells[self._chosen.image]
        rows = [row for row in self._own if isinstance(paths[row], str) and paths[row]]
        if not rows:
            raise DatasetError(
                f"The column {self._chosen.image!r} of {self._path} holds no paths. Name another with --image-column."
            )
        odd = [row for row in rows if not names.is_image(paths[row])]
        if 0 < len(odd) < len(rows):
            finders = [*map(files.PathFinder, self._folders())]
            remarks = {row for row in odd if not any(finder.find(paths[row]) for finder in finders)}
            rows = [row for row in rows if row not in remarks]
        without_image = sorted(set(self._own).difference(rows)) if len(rows) < len(self._own) else []
        return rows, [
            f"Warning: passed over lines of {self._path.name} that name no {what}: "
            f"{format_list(self._rows.lines[row] for row in which)}."
            for what, which in (("image", without_image), ("split", self._of_no_split))
            if which
        ]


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
