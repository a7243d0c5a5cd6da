"""Finding the files of each split among shards, and noticing from their numbers that some are missing."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..._utils.text import format_list
from .. import names
from ..location import Location, group_by_split
from ..options import Options

_SHARD = re.compile(r"(.*?)\.(tar|tgz|parquet)(\..*)?", re.IGNORECASE | re.DOTALL)  # also .tar.zst and .tar.part
# The last number before the extension, or that in "-00002-of-00005", which Hugging Face may follow with a hash.
_COUNTED = re.compile(r"(.*?)(?<!\d)(\d{1,7})(-of-(\d{1,7}))(?:-[0-9a-f]+)?(\..*)?", re.DOTALL)
_NUMBERED = re.compile(r"(.*?)(?<!\d)(\d{1,7})()()(\D*)", re.DOTALL)
_SMALLEST_STEP = 100  # Shards named 0, 1000 and 2000 are numbered by their first samples.
_SHOWN = 3


class Shards(NamedTuple):
    """The files of one split. `unusable` are such as a.tar.part or a.tar.zst, with no usable copy beside them."""

    paths: list[Path]
    unusable: Sequence[Path] = ()

    def __str__(self) -> str:
        return f"({format_list((path.name for path in self.paths), 1)}) in {self.paths[0].parent}"

    @property
    def is_compressed(self) -> bool:
        return any(path.name.lower().endswith(names.COMPRESSED) for path in self.paths)

    def check(self) -> list[str]:
        """Notes on what seems to be missing."""
        notes = [*_gaps(self.paths)]
        if self.unusable:
            notes.append(
                "Warning: passed over archives that are unfinished downloads or cannot be read as they are: "
                f"{format_list(path.name for path in self.unusable)}."
            )
        return notes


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
            found[split] = Shards(used, [path for path in group if key[path] not in best])
    return found


def stem(shard: Path) -> str:
    match = _SHARD.fullmatch(shard.name)
    return match[1] if match else shard.name


def _gaps(paths: Sequence[Path]) -> Iterator[str]:
    """A warning for each series with a gap. It is no error, since people do convert a few shards on purpose."""
    series = defaultdict(list)
    for path in paths:
        if match := _COUNTED.fullmatch(path.name) or _NUMBERED.fullmatch(path.name):
            before, digits, of, stated, after = match.groups("")
            series[before, int(stated or 0)].append((digits, of + after))  # Some may have been decompressed.
    for (before, total), members in series.items():
        spelled, after = [digits for digits, _ in members], members[0][1]
        numbers, width = set(map(int, spelled)), min(map(len, spelled))
        expected = _expected(numbers, total, padded=any(digits[0] == "0" for digits in spelled))
        if count := len(expected) - sum(number in expected for number in numbers):
            missing = itertools.islice((number for number in expected if number not in numbers), _SHOWN)
            shown = ", ".join(f"{before}{number:0{width}}{after}" for number in missing)
            more = f" and {count - _SHOWN:,} more" if count > _SHOWN else ""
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
