"""Loading whatever cannot be compiled, with torch's own loader and worker processes."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from ...lazy_image import compile_decoder
from .datasets import members_of, opening_lazily
from .sampling import Pass

_PASSED_ON = (
    *("num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn", "multiprocessing_context"),
    *("prefetch_factor", "persistent_workers", "pin_memory_device", "in_order"),
)


class _Feed:
    """The sampler of torch's loader. The pass has been started already, however often torch starts it."""

    indices: Iterator[Any]

    def __iter__(self) -> Iterator[Any]:
        return self.indices


class _TorchLoader(DataLoader[Any]):
    def check_worker_number_rationality(self) -> None:
        """The user's loader has warned already."""


class Workers:
    """Keeps persistent workers from epoch to epoch, until a transform changes."""

    def __init__(self) -> None:
        self._kept: tuple[DataLoader[Any], _Feed, list[Any]] | None = None
        self._transforms: list[Any] = []

    def start(self, loader: DataLoader[Any], begun: Pass) -> Iterator[Any]:
        transforms = [getattr(member, "transform", None) for member in members_of(loader.dataset)]
        version = [(id(transform), repr(transform)) for transform in transforms] if loader.persistent_workers else []
        is_iterable, skipped = isinstance(loader.dataset, IterableDataset), begun.progress.batches
        if self._kept and self._kept[2] == version and not skipped:
            inner, feed, _ = self._kept
        else:
            inner = _torch_loader(loader, feed := _Feed())
        self._kept = (inner, feed, version) if loader.persistent_workers else None
        self._transforms = transforms  # Their ids stay taken.
        feed.indices, inner.generator = begun.indices, begun.generator
        batches = iter(inner)
        if is_iterable and "dataset" not in begun.progress.states:
            deque(itertools.islice(batches, skipped), maxlen=0)
        return batches


def _torch_loader(loader: DataLoader[Any], feed: _Feed) -> DataLoader[Any]:
    if (dataset := opening_lazily(loader.dataset)) is not loader.dataset:
        compile_decoder()  # Before the workers are forked.
    order: dict[str, Any]
    if isinstance(dataset, IterableDataset):
        order = {"batch_size": loader.batch_size, "drop_last": loader.drop_last}
    else:
        order = {"batch_size": None, "sampler": feed} if loader.batch_sampler is None else {"batch_sampler": feed}
    options = {name: getattr(loader, name) for name in _PASSED_ON}
    if not loader.num_workers:  # It may have been assigned since.
        options |= {"prefetch_factor": None, "persistent_workers": False, "multiprocessing_context": None}
    return _TorchLoader(dataset, **order, **options)
