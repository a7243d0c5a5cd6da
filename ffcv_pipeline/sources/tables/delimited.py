"""Reading a table of comma-separated values, or the like, as a spreadsheet or a person has saved it."""

import ast
import contextlib
import csv
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ...errors import DatasetError
from .. import names
from ..files import read_lines

_MOST_LINES_ABOVE_THE_HEADING = 1000
_LONGEST_CELL = 1 << 24
_CHARACTERS_TO_SNIFF = 1000
_SEPARATORS = "\t;|,"  # A comma is the likeliest to stand inside a title.
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
_ITEM = re.compile(rf"{_QUOTED.pattern}|-?\d+(?:\.\d*)?", re.DOTALL)


def plain(title: str) -> str:
    """A column's title without what people vary: case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", title.casefold())


def as_list(cell: Any, *, numbers: bool) -> Any:
    """The list that pandas wrote into a cell, as "['a', 'b']" or, from an array, "[1 2]". Any other cell as it is."""
    if isinstance(cell, str) and cell.startswith("[") and cell.endswith("]"):
        item = _ITEM if numbers else _QUOTED
        if not item.sub("", cell[1:-1]).replace(",", "").strip():
            with contextlib.suppress(SyntaxError, ValueError):
                return [ast.literal_eval(text) for text in item.findall(cell.replace("\n", " "))]
    return cell


class Delimited:
    """The heading is a line above the first image's row whose titles `is_heading` accepts.

    If there is none, `has_heading` is False and `titles` are those of the line that looks most like one.
    """

    def __init__(self, path: Path, encoding: str | None, is_heading: Callable[[list[str]], bool]) -> None:
        self._path, self._lines = path, read_lines(path, encoding)
        lines: list[tuple[int, str, list[str]]] = []
        widest = 2  # Until an image's row is seen, any later line may be data, so the first one counts.
        for start, line in enumerate(self._lines[:_MOST_LINES_ABOVE_THE_HEADING]):
            separator = _sniff_separator(line)
            cells = _cells(line, separator)
            if any(map(names.is_image, cells)) and any(any(above) for _, _, above in lines):
                widest = _LONGEST_CELL
                break
            lines.append((start, separator, cells))
        headings = [line for line in lines if is_heading(line[2])]
        self.has_heading = bool(headings)
        # A title above the table may be one of the heading's words, so the first of the widest is taken.
        self._start, self._separator, self.titles = max(
            headings or lines, key=lambda line: min(sum(map(bool, line[2])), widest)
        )

    def rows(self, *, quotes_span_lines: bool) -> Iterator[tuple[int, list[str]]]:
        """The line number and cells of each row that is not blank or the heading again. Short rows are padded."""
        lines, width = self._lines[self._start + 1 :], len(self.titles)
        rows = self._records(lines) if quotes_span_lines else enumerate(_cells(line, self._separator) for line in lines)
        for offset, cells in rows:
            cells += [""] * (width - len(cells))
            if any(cells) and cells[:width] != self.titles:
                yield self._start + 2 + offset, cells

    def _records(self, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
        """Strictly, because one stray quotation mark would otherwise swallow the rows after it."""
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        ended = (line.rstrip(" ") + "\n" for line in lines)
        reader, offset = csv.reader(ended, delimiter=self._separator, skipinitialspace=True, strict=True), 0
        try:
            for cells in reader:
                if reader.line_num > offset + 1 and self._are_rows(lines[offset : reader.line_num]):
                    raise csv.Error(
                        f"a quoted cell runs on through the rows up to line {self._start + 1 + reader.line_num}"
                    )
                yield offset, [cell.strip() for cell in cells]
                offset = reader.line_num
        except csv.Error as error:
            raise DatasetError(
                f"{self._path}, line {self._start + 2 + offset}: the quotation marks do not pair up ({error}). Put a "
                "cell that starts with one between quotation marks, and double those inside it."
            ) from error

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether the lines of one record look like a row each, which a stray quotation mark has joined."""
        first, *rest = ([cell.strip(' "') for cell in line.split(self._separator)] for line in lines if line.strip())
        if any(map(names.is_image, first)):
            return any(len(row) >= len(first[:2]) and any(map(names.is_image, row)) for row in rest)
        # The images have ids, or stand after the cell that spans the lines.
        has_later_image = any(map(names.is_image, rest[-1] if rest else ()))
        return not has_later_image and all(len(row) >= len(self.titles) > 1 for row in (first, *rest))


def _sniff_separator(line: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(line[:_CHARACTERS_TO_SNIFF], _SEPARATORS).delimiter
    except csv.Error:  # The line has one cell.
        return ","


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:  # It is no line of a table.
        return []
