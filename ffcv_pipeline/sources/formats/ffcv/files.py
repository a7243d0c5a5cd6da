"""The files of one dataset, opened as far as that is possible without the classes of their fields."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....errors import DatasetError
from ....format.extension import Description
from ....storage import names
from ....storage.files import FileSet, LocalFile
from ....storage.region import BadSample
from ....storage.remote.cache import DiskCache
from ....storage.remote.requests import for_each
from ....storage.remote.urls import CONNECTIONS, is_url
from .agreement import check_agreement, in_shard_order
from .allocations import Allocations
from .tables import Tables

_OPENED_AT_ONCE = 16


class FfcvFiles(FileSet):
    """A shard needs the other shards, unless its name is `names.Alone`.

    `allocations` and `description` cover all the files. Their pointers are addresses, and samples are numbered through.
    """

    parts: list[Tables]

    def __init__(self, given: names.Names, cache: DiskCache | None = None) -> None:
        items = names.as_list(given)
        paths = names.resolve(items)
        opened: dict[str, Tables] = {}

        def open_one(path: str) -> None:
            tables = opened[path] = Tables(path, cache)
            if len(paths) > 1 and isinstance(tables.origin, LocalFile):
                tables.origin.release()

        for_each(open_one, paths, threads=_OPENED_AT_ONCE if any(map(is_url, paths)) else 1)
        parts = [opened[path] for path in paths]
        if not (isinstance(given, names.Alone) and paths == items):
            parts = in_shard_order(parts)
        check_agreement(parts)
        super().__init__(names.title(items, paths), parts, [part.num_samples for part in parts], cache)
        self.page_size = max(part.page_size for part in parts)
        self.header, self.allocations, self.description = parts[0].header, parts[0].allocations, parts[0].description
        if len(parts) > 1:
            self._join()

    @property
    def extents(self) -> tuple[np.ndarray, np.ndarray]:
        return self.allocations.extents

    def for_each_part(self, work: Callable[[Tables], Any]) -> list[Any]:
        """The results in the files' order. Remote files are worked on in parallel."""
        results = dict.fromkeys(self.parts)
        for_each(
            lambda part: results.update({part: work(part)}), self.parts, threads=CONNECTIONS if self.is_remote else 1
        )
        return list(results.values())

    def damaged(self, problem: str) -> DatasetError:
        return DatasetError(f"{self.path}: {problem}. Copy or write the file again.")

    def sample_error(self, sample_id: int, problem: str) -> DatasetError:
        part, own_id, _ = self.part_of(sample_id)
        overall = f", which is sample {sample_id} of the dataset," if len(self.parts) > 1 else ""
        return BadSample(str(part.damaged(f"{part.describe_sample(own_id)}{overall} {problem}")), sample_id, problem)

    def is_intact(self, sample_id: int, data: np.ndarray, start: int) -> bool:
        part, own_id, base = self.part_of(sample_id)
        return part.is_intact(own_id, data, int(start) - base)

    def part_of(self, sample_id: int) -> tuple[Tables, int, int]:
        """The sample's file, its id there, and that file's base."""
        number = int(self.parts_of(int(sample_id)))
        return self.parts[number], int(sample_id) - int(self.first_ids[number]), int(self.bases[number])

    def _join(self) -> None:
        parts, first = self.parts, self.description
        self.header = np.array([(*self.header.item()[:2], self.page_size, self.num_samples, 0)], self.header.dtype)[0]
        table, counts = np.concatenate([part.allocations.table for part in parts]), [len(p.allocations) for p in parts]
        table["sample_id"] += np.repeat(self.first_ids.astype(np.uint64), counts)
        table["ptr"] += np.repeat(self.bases.astype(np.uint64), counts)
        self.allocations = Allocations(table, self.num_samples)
        every = [part.description for part in parts]
        self.description = Description(
            max((each.class_names for each in every if each.class_names is not None), key=len, default=None),
            {
                name: value
                for name, value in first.settings.items()
                if all(each.settings.get(name, ...) == value for each in every)
            },
            [pair for each in every for pair in each.skipped],
        )
        if all(each.image_ids for each in every):
            self.description.image_ids = [key for each in every for key in each.image_ids or ()]
        if all(each.category_ids == first.category_ids for each in every):
            self.description.category_ids = first.category_ids
