"""The files that say what a mask's values stand for: a list of names, or a table of colours."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ....errors import DatasetError
from ...files import read_lines
from ...options import Options

_NAMES, ROBOFLOW_NAMES = "class_names.txt", "_classes.csv"
# As CVAT, CamVid and others name them.
_TABLE = re.compile(r"labelmap\.txt|.*class_dict.*\.csv|(.*[-_])?colou?r(s|_?map)\.(txt|csv|tsv)", re.IGNORECASE)
_GAP = r"[\s,;|]+"
_COLOUR = re.compile(rf"#([0-9a-fA-F]{{6}})\b|(?<![\w.-])(\d+){_GAP}(\d+){_GAP}(\d+)(?![\w.])")
_PUNCTUATION = " \t,;:|=\"'()[]"
_HEADINGS = {"r": "r", "red": "r", "g": "g", "green": "g", "b": "b", "blue": "b"}
_HEADINGS |= dict.fromkeys(("id", "index", "class_id", "label_id"), "id")
_HEADINGS |= dict.fromkeys(("name", "names", "class_name", "class name", "label_name"), "name")
_MOST_IDS = 65535
EXAMPLE = "with a line such as `road 128 64 128` for each class"


class Table(NamedTuple):
    """`names` are by id. `colours` gives the id of each colour, as 0xRRGGBB."""

    path: Path | None = None
    names: Sequence[str] = ()
    colours: dict[int, int] | None = None


def find_table(folders: Sequence[Path], options: Options) -> Table:
    """The table that the options name, or else the one in the first of `folders` that has any."""
    if options.colours:
        return _read_colours(options.colours, options.encoding)
    for folder in folders:
        paths = sorted(path for path in folder.iterdir() if _TABLE.fullmatch(path.name) and path.name[0] != ".")
        for path in paths:
            if any(_COLOUR.search(line) or _heading(line)[1] for line in read_lines(path, options.encoding) if line):
                return _read_colours(path, options.encoding)
        if (path := folder / _NAMES).is_file():
            return Table(path, [line.strip() for line in read_lines(path, options.encoding) if line.strip()])
        if (path := folder / ROBOFLOW_NAMES).is_file():
            return _read_numbered_names(path, options.encoding)
    return Table()


def _read_numbered_names(path: Path, encoding: str | None) -> Table:
    """After a heading, each line has a pixel's value and its class."""
    name_of: dict[int, str] = {}
    for number, line in enumerate(read_lines(path, encoding)[1:], 2):
        if line.strip(_PUNCTUATION):
            value, _, name = (part.strip(' "') for part in line.partition(","))
            if not re.fullmatch(r"[0-9]{1,5}", value) or name_of.setdefault(int(value), name) != name or not name:
                raise DatasetError(f"{path}, line {number}: give a new pixel value and its class, as in `1, road`.")
    return Table(path, [name_of.get(key, str(key)) for key in range(max(name_of, default=-1) + 1)])


def _read_colours(path: Path, encoding: str | None) -> Table:
    """Classes are numbered in the order of the lines, unless the table gives ids. A class may have several colours."""
    lines = [(number, line.strip(" ")) for number, line in enumerate(read_lines(path, encoding), 1)]
    lines = [(n, line) for n, line in lines if line.strip(_PUNCTUATION) and (line[0] != "#" or _COLOUR.match(line))]
    columns: list[str] | None = None
    name_of: dict[int, str] = {}
    colours: dict[int, int] = {}
    for number, line in lines:
        try:
            if (
                columns is None and not colours and not re.search(rf"\d{_GAP}\d|#\w{{6}}", line)
            ):  # a title or the heading
                delimiter, columns = _heading(line)
                continue
            name, colour, given = _by_columns(line, delimiter, columns) if columns else _by_pattern(line)
            known = next((key for key, other in name_of.items() if other == name), len(name_of))
            key = known if given is None else given
            if key > _MOST_IDS or name_of.setdefault(key, name) != name:
                raise ValueError(f"the id {key} is too large, or is that of another class")
            if colours.setdefault(colour, key) != key:
                raise ValueError(f"{name} has the colour of {name_of[colours[colour]]}")
        except ValueError as error:
            raise DatasetError(f"{path}, line {number}: {error}. Give a table {EXAMPLE}.") from None
    if not colours:
        raise DatasetError(f"{path} has no colours. Give a table {EXAMPLE}.")
    last = max(key for key in name_of if key != 255 or len(name_of) in (1, 256) or max(name_of) > 255)  # 255 is void.
    return Table(path, [name_of.get(key, str(key)) for key in range(last + 1)], colours)


def _heading(line: str) -> tuple[str, list[str] | None]:
    """The delimiter, and what each column holds if the line names one for each of red, green and blue."""
    delimiter = max(",;\t| ", key=lambda mark: (mark != " " and mark in line, line.count(mark)))
    columns = [_HEADINGS.get(cell.lower(), "other" if cell else "") for cell in _cells(line, delimiter)]
    if "name" not in columns and "other" in columns:
        columns[columns.index("other")] = "name"
    return delimiter, columns if {"r", "g", "b", "name"} <= set(columns) else None


def _cells(line: str, delimiter: str) -> list[str]:
    line = line[: csv.field_size_limit() // 2]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _by_columns(line: str, delimiter: str, columns: list[str]) -> tuple[str, int, int | None]:
    cells = _cells(line, delimiter)
    if any(columns[len(cells) :]) or any(cells[len(columns) :]):
        raise ValueError(f"it has {len(cells)} cells, and the heading has {len(columns)}")
    cell = {column: cells[columns.index(column)] for column in filter(None, columns)}
    if not cell["name"]:
        raise ValueError("it has no name")
    return cell["name"], _pack([cell[channel] for channel in "rgb"]), _whole(cell["id"]) if "id" in cell else None


def _by_pattern(line: str) -> tuple[str, int, int | None]:
    """A name and a colour in either order. An id may stand before the name."""
    cvat = re.fullmatch(r"(.+?):(\d+),(\d+),(\d+):.*:.*", line)
    if cvat:
        return cvat[1], _pack(cvat.groups()[1:]), None
    if not (found := _COLOUR.search(line)):
        raise ValueError("it has no colour, as three whole numbers or as #RRGGBB")
    before, after = (part.strip(_PUNCTUATION) for part in (line[: found.start()], line[found.end() :]))
    if re.match(r"\d+(?!\w)", after) or bool(before) == bool(after):
        raise ValueError("it is not just a name and a colour. With more columns, add a heading such as id,name,r,g,b")
    colour = int(found[1], 16) if found[1] else _pack(found.groups()[1:])
    if numbered := re.fullmatch(rf"(\d+){_GAP}(\D.*)", before):
        return numbered[2].strip(_PUNCTUATION), colour, int(numbered[1])
    return before or after, colour, None


def _whole(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}(\.0*)?", text):
        raise ValueError(f"{text!r:.40} is not a whole number from 0 up")
    return int(float(text))


def _pack(channels: Sequence[str]) -> int:
    red, green, blue = values = [*map(_whole, channels)]
    if max(values) > 255:
        raise ValueError(f"{max(values)} is not between 0 and 255")
    return red << 16 | green << 8 | blue
