"""Finding the files of each split among shards, and noticing from their numbers that some are missing."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._utils.text import format_list
from ...errors import DatasetError
from .. import names
from ..listing import Images, read
from ..location import Location, group_by_split
from ..options import Options

_SHARD = re.compile(r"(.*?)\.(tar|tgz|parquet)(\..*)?", re.IGNORECASE | re.DOTALL)  # also .tar.zst and .tar.part
# The last number before the extension, or that in "-00002-of-00005", which Hugging Face may follow with a hash.
_COUNTED = re.compile(r"(.*?)(?<!\d)(\d{1,7})(-of-(\d{1,7}))(?:-[0-9a-f]+)?(\..*)?", re.DOTALL)
_NUMBERED = re.compile(r"(.*?)(?<!\d)(\d{1,7})()()(\D*)", re.DOTALL)
_SMALLEST_STEP = 100  # Shards named 0, 1000 and 2000 are numbered by their first samples.
_SHOWN = 3
_PAIRS_COMPARED = 9


class Shards(NamedTuple):
    """The files of one split. `unusable` are such as a.tar.part or a.tar.zst, with no usable copy beside them."""

    paths: list[Path]
    unusable: Sequence[Path] = ()
    may_be_partial: bool = False

    def __str__(self) -> str:
        return f"({format_list((path.name for path in self.paths), 1)}) in {self.paths[0].parent}"

    @property
    def is_compressed(self) -> bool:
        return any(path.name.lower().endswith(names.COMPRESSED) for path in self.paths)

    def check(self) -> list[str]:
        """Notes on what seems to be missing. Raises DatasetError where that is certain, or a shard is there twice."""
        notes = [*_gaps(self.paths, self.may_be_partial)]
        if self.unusable:
            notes.append(
                "Warning: passed over archives that are unfinished downloads or cannot be read as they are: "
                f"{format_list(path.name for path in self.unusable)}."
            )
        return notes

    def refuse_repeats(self, images: Images, counts: Sequence[int]) -> None:
        """Two series may be one dataset twice. `counts` has the number of images in each file."""
        series = [_series_of(path)[0] for path in self.paths]
        if len(set(series)) < 2:
            return
        file_of = np.repeat(np.arange(len(counts)), counts)
        first: dict[str, int] = {}
        pairs = (
            (earlier, index)
            for index, name in enumerate(images.names)
            if series[file_of[earlier := first.setdefault(name, index)]] != series[file_of[index]]
        )
        tried = [*itertools.islice(pairs, _PAIRS_COMPARED)]
        data = {index: read(content) for index, content in images.fetch(np.unique(tried).astype(np.int64), None)}
        if 2 * len(same := [pair for pair in tried if data[pair[0]] == data[pair[1]]]) > len(tried):
            raise _twice(self.paths[file_of[same[0][0]]], self.paths[file_of[same[0][1]]], "hold the same images")


def find(location: Location, options: Options, suffixes: Sequence[str]) -> dict[str | None, Shards]:
    """The shards by split. Of copies that differ in their suffix, the one with the first of `suffixes` is used."""
    kinds = {suffix.split(".")[1] for suffix in suffixes}
    paths = [
        location.path / name
        for name in location.files
        if (match := _SHARD.fullmatch(name)) and match[2].lower() in kinds and not names.IMAGENET_DOWNLOAD.match(name)
    ]
    found = {}
    for split, group in group_by_split(paths, options.split, location).items():
        key = {path: path.with_name(stem(path)) for path in group}
        best = {key[path]: path for suffix in suffixes[::-1] for path in group if path.name.lower().endswith(suffix)}
        if best:
            used = [path for path in group if best.get(key[path]) == path]
            # Files that were named may be a part of a series, if there is only one or the rest is there too.
            is_a_part = location.is_selection and (len(used) == 1 or _is_whole_on_disk(used))
            unusable = [path for path in group if key[path] not in best]
            found[split] = Shards(used, unusable, options.allow_missing_shards or is_a_part)
    return found


def stem(shard: Path) -> str:
    match = _SHARD.fullmatch(shard.name)
    return match[1] if match else shard.name


def _series_of(path: Path) -> tuple[tuple[str, int, str], re.Match[str] | None]:
    """What the names of one series share: the text before the number, the stated total, and the text after it."""
    if not (match := _COUNTED.fullmatch(path.name) or _NUMBERED.fullmatch(path.name)):
        return (stem(path), -1, ""), None
    return (match[1], int(match[4] or 0), stem(Path(f"_{match[5] or ''}"))), match


def _is_whole_on_disk(paths: list[Path]) -> bool:
    key = _series_of(paths[0])[0]
    if key[1] <= 0 or not isinstance(paths[0], Path):  # A URL's folder is not listed.
        return True
    return sum(_series_of(path)[0] == key for path in paths[0].parent.iterdir()) >= key[1]


def _twice(one: Path, other: Path, problem: str) -> DatasetError:
    return DatasetError(
        f"{one} and {other.name} {problem}, so samples would count twice. Give one series as the source, by a quoted "
        "pattern such as 'train-*-of-00004.parquet'."
    )


def _gaps(paths: Sequence[Path], may_be_partial: bool) -> Iterator[str]:
    """A warning for each series with a gap, or an error if its names state how many files it has."""
    series = defaultdict(list)
    shardings: dict[object, tuple[int, Path]] = {}
    seen: dict[object, Path] = {}
    for path in paths:
        (before, total, ending), match = _series_of(path)
        if match:
            first_total, first = shardings.setdefault((path.parent, before), (total, path))
            if total and first_total not in (0, total):
                raise _twice(first, path, "are of two shardings of one split")
            if (first := seen.setdefault((path.parent, before, total, ending, int(match[2])), path)) != path:
                raise _twice(first, path, "have the same number")
            series[before, total].append((match[2], match[3] + (match[5] or "")))  # Some may be decompressed.
    for (before, total), members in series.items():
        spelled, after = [digits for digits, _ in members], members[0][1]
        numbers, width = set(map(int, spelled)), min(map(len, spelled))
        expected = _expected(numbers, total, padded=any(digits[0] == "0" for digits in spelled))
        if count := len(expected) - sum(number in expected for number in numbers):
            missing = itertools.islice((number for number in expected if number not in numbers), _SHOWN)
            shown = ", ".join(f"{before}{number:0{width}}{after}" for number in missing)
            more = f" and {count - _SHOWN:,} more" if count > _SHOWN else ""
            if total and not may_be_partial:
                raise DatasetError(
                    f"The series in {paths[0].parent} has {total:,} files, but these are missing: {shown}{more}. Get "
                    "them, or add --allow-missing-shards to use the rest."
                )
            yield f"Warning: going by the numbers of the files in {paths[0].parent}, these are missing: {shown}{more}."


def _expected(numbers: set[int], total: int, padded: bool) -> range:
    """A series may count from 0 or from 1. A number without leading zeros may be no count at all, such as a year."""
    if total:
        return range(1, total + 1) if total in numbers and 0 not in numbers else range(total)
    first = min(*numbers, 1) if padded or max(numbers) < _SMALLEST_STEP else min(numbers)
    step = math.gcd(*numbers) if len(numbers) > 2 else 1
    if step >= _SMALLEST_STEP:
        return range(min(numbers), max(numbers) + 1, step)
    return range(first, max(numbers) + 1)
