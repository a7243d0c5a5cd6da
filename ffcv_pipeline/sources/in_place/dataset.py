"""Image files as a `Dataset`. Nothing is opened or stat-ed for a sample until a batch needs it."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..._utils.machine import usable_cores
from ..._utils.progress import Progress
from ...errors import DatasetError
from ...format.column import Column
from ...storage.region import EncodedBatch
from ...storage.remote.cache import DiskCache
from ..dataset import Dataset, Prefetcher, ReadOptions
from ..user_cache import Arrays, cache_path, cached, forget
from .batches import BatchBuilder, Images
from .images import Archives, ImageList

_USUAL_FILE_SIZE = 1 << 17  # Stands in for the size of a file that has not been opened.
_PASS_BATCH, _PASS_BYTES = 256, 256 << 20


class InPlaceDataset(Dataset):
    """`relist` makes the `images` again in another process. Without it, they are pickled."""

    def __init__(
        self, images: ImageList, cache: DiskCache | None = None, relist: Callable[[], ImageList] | None = None
    ) -> None:
        self.images, self._cache, self._relist = images, cache, relist
        self.path, self.class_names = images.path, images.class_names
        self.image_ids, self.category_ids = images.image_ids, images.category_ids
        archives = Archives(images, cache) if images.is_remote else None
        self.storage, self._builder = archives, BatchBuilder(images, archives)
        known = {} if images.labels is None else {"label": images.labels}
        self.columns = {
            name: Column(name, field, known.get(name, partial(_table, self._builder, name)))
            for name, field in self._builder.fields.items()
        }

    def __len__(self) -> int:
        return len(self.images.names)

    def __reduce__(self) -> tuple[Any, ...]:
        cache = self._cache and (self._cache.folder, self._cache.limit)
        return _reopen, (self._relist or self.images, cache, self.fingerprint)

    @property
    def names(self) -> Sequence[str]:
        return self.images.names

    @property
    def fingerprint(self) -> str:
        return self.images.fingerprint

    @cached_property
    def extents(self) -> tuple[np.ndarray, np.ndarray]:
        """As if the images lay end to end in their order, so that local and remote archives are shuffled alike."""
        if self.images.sizes is None:
            bounds = np.arange(0, (len(self) + 1) * _USUAL_FILE_SIZE, _USUAL_FILE_SIZE)
        else:
            bounds = np.append(0, np.cumsum(np.maximum(self.images.sizes, 1)))
        return bounds[:-1], bounds[1:]

    def sample_error(self, sample_id: int, problem: str) -> DatasetError:
        return self._builder.sample_error(sample_id, problem)

    def read_file(self, sample_id: int) -> np.ndarray:
        """An image's bytes as they are stored."""
        return self._builder.read_file(sample_id)

    def read(self, ids: np.ndarray) -> EncodedBatch:
        distinct = np.unique(ids)
        files = list(map(self._builder.read_file, distinct.tolist()))
        sizes, no_headers = np.array(list(map(len, files))), np.zeros((len(files), 3), np.int64)
        images = Images(distinct, np.concatenate(files), sizes.sum(), np.cumsum(sizes) - sizes, sizes, no_headers)
        batch = self._builder.build(ids, images, self.columns, 1)
        if batch.failures:
            raise batch.failures[0]
        return batch

    def prefetcher(self, options: ReadOptions) -> Prefetcher:
        from .prefetcher import ImagePrefetcher  # It needs Numba, which `info` does without.

        return ImagePrefetcher(self._builder, options)


def _table(builder: BatchBuilder, name: str) -> np.ndarray:
    """A field's metadata for all samples, from one pass that is kept in the user's cache folder."""
    if name not in builder.tables:
        images = builder.images
        version = images.annotations[name].version() if name in images.annotations else None
        path = cache_path("metadata", name, images.fingerprint, images.where(0), version)
        table = cached(path, partial(_read_table, builder, name))["rows"]
        table.flags.writeable = False
        builder.tables[name] = table, partial(forget, path)
    return builder.tables[name][0]


def _read_table(builder: BatchBuilder, name: str) -> Arrays:
    """A bad sample gets a good one's row, so that it decides nothing. Its error comes if it is loaded."""
    from .prefetcher import ImagePrefetcher

    count, field, failures = len(builder.images.names), builder.fields[name], list[DatasetError]()
    options = ReadOptions(False, _PASS_BYTES, 0, None, None, _PASS_BATCH, 2 * usable_cores())
    batches = (
        SimpleNamespace(ids=np.arange(first, min(first + _PASS_BATCH, count))) for first in range(0, count, _PASS_BATCH)
    )
    table, is_good = np.zeros(count, field.metadata_type), np.ones(count, bool)
    with Progress("Reading the images' sizes" if name == "image" else f"Reading each {name}", count) as progress:
        for batch, encoded in ImagePrefetcher(builder, options, headers_only=True).stream(batches, [name]):
            table[batch.ids] = encoded.rows[name]
            is_good[[failure.sample_id for failure in encoded.failures]] = False
            failures = failures or list(encoded.failures)
            progress.advance(len(batch.ids))
    if not is_good.any():
        raise failures[0]
    table[~is_good] = table[is_good.argmax()]
    field.pointers(table)[:] = builder.pointers(np.arange(count), name)
    return {"rows": table}


def _reopen(images: ImageList | Callable[[], ImageList], cache: tuple[Any, Any] | None, fingerprint: str) -> Dataset:
    disk_cache = DiskCache(*cache) if cache else None
    dataset = InPlaceDataset(images(), disk_cache, images) if callable(images) else InPlaceDataset(images, disk_cache)
    if dataset.fingerprint != fingerprint:
        raise DatasetError(
            f"The list of files in {dataset.path} has changed since this Reader opened it. Open it again."
        )
    return dataset
