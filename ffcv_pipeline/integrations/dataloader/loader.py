"""torch's DataLoader, with the choice between our engine and torch's workers made at the start of each epoch."""

import copy
import logging
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import torch

from ..._utils.text import printable
from ...loader.ranks import in_group
from .. import lightning
from .batches import CompiledBatches
from .compiled import Compiled, Source
from .datasets import Obstacle
from .sampling import Pass, Progress, Sampling, advance, epoch_of
from .workers import Workers

_Sample = TypeVar("_Sample", covariant=True)
_LOG = logging.getLogger("ffcv_pipeline")


class DataLoader(torch.utils.data.DataLoader[_Sample]):
    """`torch.utils.data.DataLoader`, which runs the datasets and transforms that it knows on compiled kernels.

    It has torch's arguments, attributes, order of samples and batches. Anything that it does not know runs on torch's
    worker processes. docs/dataloader.md has the lists.

    Args:
        dataset, batch_size, shuffle, sampler, batch_sampler, drop_last, generator, timeout: As in torch.
        num_workers: When compiled, the number of decoding threads, of which there is at least one.
        prefetch_factor: When compiled, one more batch than this is prepared ahead.
        collate_fn, pin_memory: As in torch, but a compiled loader calls `collate_fn` inside `next()`.
        worker_init_fn, multiprocessing_context, persistent_workers, pin_memory_device, in_order: For torch's workers.
    """

    # There is no `__init__`, because frameworks rebuild a loader from that method's signature.

    @property
    def is_compiled(self) -> bool:
        """Whether the next epoch runs on the kernels, with the dataset and its transform as they are now."""
        return isinstance(self._runner.compile(self), Compiled)

    def __iter__(self) -> Any:
        return _Iterator(self, self._runner)

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches that the latest iterator has handed out. `torch.save` can store it."""
        return self._runner.sampling.save(self)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The next `iter()` gives the batches that remained after `state_dict`, or the next epoch if that one ended."""
        if state_dict != {}:
            self._runner.sampling.load(self, state_dict)

    def __getstate__(self) -> dict[str, Any]:
        runner = _Runner()
        runner.sampling = copy.deepcopy(self._runner.sampling)
        return vars(self) | {"_runner": runner}

    @cached_property
    def _runner(self) -> "_Runner":
        return _Runner()

    @cached_property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate reads this just before it copies a loader's arguments into a new one."""
        adapter = getattr(sys.modules.get("accelerate.data_loader"), "DataLoaderAdapter", None)
        is_replaced = adapter is not None and not hasattr(adapter, "keeps_ffcv_pipeline")
        if is_replaced and not isinstance(self.dataset, torch.utils.data.IterableDataset) and in_group()[0] == 0:
            _LOG.warning(
                "Accelerate replaces ffcv_pipeline.DataLoader with torch's, which runs at torch's speed. To keep it, "
                "call ffcv_pipeline.integrations.accelerate.keep_dataloader() first."
            )
        return False


class _Runner:
    """What a loader keeps from epoch to epoch."""

    def __init__(self) -> None:
        self.sampling, self._workers = Sampling(), Workers()
        self._sources: list[Source] = []
        self._last_cause: str | None = None

    def compile(self, loader: DataLoader[Any]) -> Compiled | Obstacle:
        try:
            with torch.device("cpu"):  # Whatever the script's default device is.
                compiled = Compiled(loader, self._sources)
        except Obstacle as obstacle:
            return obstacle.with_traceback(None)
        self._sources = [part.source for part in compiled.parts]
        return compiled

    def start(self, loader: DataLoader[Any], replacing: Progress | None = None) -> tuple[Pass, Any]:
        compiled = self.compile(loader)
        if isinstance(compiled, Compiled):
            self._workers = Workers()
            return self.sampling.start(loader, partial(CompiledBatches, loader, compiled), compiled.keyed, replacing)
        if compiled.cause != self._last_cause and in_group()[0] == 0:
            where = "on torch's workers" if loader.num_workers else "in this process, as torch's does"
            line = f"ffcv_pipeline.DataLoader runs {where}, because {compiled.cause}. To gain most, {compiled.advice}."
            _LOG.warning("%s", printable(line))
        self._last_cause = compiled.cause
        return self.sampling.start(loader, partial(self._workers.start, loader), None, replacing)


class _Iterator(Iterator[Any]):
    """One epoch. The loader does not refer to it, so dropping it ends its threads or processes."""

    def __init__(self, loader: DataLoader[Any], runner: _Runner) -> None:
        self._loader, self._runner = loader, runner
        self._pass, self._batches = runner.start(loader)
        self._epoch, self._has_begun = epoch_of(loader), False

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if not self._has_begun:
            self._begin()
        try:
            batch = next(self._batches)
        except StopIteration:
            self._pass.progress.is_finished = True
            raise
        except Exception:
            advance(self._loader, self._pass)  # As torch's iterator, it goes on with the batch after one that failed.
            raise
        advance(self._loader, self._pass)
        return batch

    def _begin(self) -> None:
        """A resumed Lightning run calls `iter` before it has told the sampler the epoch, or knows which comes next."""
        self._has_begun, progress = True, self._pass.progress
        if progress.batches and lightning.is_starting_epoch():  # The state is from the last step of the one before.
            progress.is_finished, self._batches = True, None
            self._pass, self._batches = self._runner.start(self._loader)
        elif not progress.batches and self._epoch != epoch_of(self._loader):  # torch without workers follows it too.
            self._batches = None
            self._pass, self._batches = self._runner.start(self._loader, progress)
