"""A loader under Hugging Face Accelerate."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import accelerate.data_loader
import torch
from accelerate import Accelerator
from accelerate.data_loader import DataLoaderAdapter, DataLoaderDispatcher, DataLoaderStateMixin
from accelerate.utils import broadcast_object_list, send_to_device
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import IterableDataset

from ..errors import ConfigError
from ..loader import Loader
from .dataloader.loader import DataLoader

__all__ = ["PreparedLoader", "keep_dataloader", "prepare"]

Batch = tuple[Any, ...]
_BUILD_TORCH_LOADER = DataLoaderAdapter.__init__


def keep_dataloader() -> None:
    """From now on, Accelerate builds ffcv_pipeline's DataLoader for map-style datasets, and not torch's or torchdata's.

    Call it once, before `accelerator.prepare` or `Trainer.train`. Accelerate copies a loader's arguments into a new one
    of a fixed class, and has no setting for that class, so this replaces the method that does it.
    """
    DataLoaderAdapter.__init__, DataLoaderAdapter.keeps_ffcv_pipeline = _build_loader, True


def _build_loader(adapter: Any, dataset: Any, use_stateful_dataloader: bool = False, **arguments: Any) -> None:
    # An iterable dataset never compiles, and a dispatcher edits the members of torchdata's state.
    if isinstance(dataset, IterableDataset) or (use_stateful_dataloader and type(adapter) is DataLoaderDispatcher):
        return _BUILD_TORCH_LOADER(adapter, dataset, use_stateful_dataloader, **arguments)
    adapter.use_stateful_dataloader, adapter.base_dataloader = use_stateful_dataloader, DataLoader(dataset, **arguments)
    adapter.dl_state_dict = adapter.base_dataloader.state_dict()


def prepare(accelerator: Accelerator, loader: "Loader | PreparedLoader") -> "PreparedLoader":
    """Shard a `loader` over the processes of an `accelerator`, and include it in `save_state` and `load_state`.

    Call it on every process. The loader itself is changed, and takes the main process's seed. One that is already
    sharded keeps its rank.
    """
    if isinstance(loader, PreparedLoader):
        return loader
    if not isinstance(accelerator, Accelerator) or not isinstance(loader, Loader):
        raise ConfigError(
            "prepare takes an Accelerator and then an ffcv_pipeline Loader, but was given "
            f"{type(accelerator).__name__} and {type(loader).__name__}. Give anything else to accelerator.prepare, "
            "after keep_dataloader() if it is a DataLoader."
        )
    rank, ranks = _find_rank(accelerator, loader)
    may_validate = not loader.drop_last and (loader.spec.ordering.is_sequential or not loader.pad)
    if accelerator.split_batches:
        if loader.batch_size % ranks:
            raise ConfigError(
                f"With split_batches=True, batch_size={loader.batch_size} must be a multiple of the {ranks} processes."
            )
        loader.batch_size //= ranks
    loader.pad = accelerator.even_batches
    loader.rank, loader.world_size, loader.distributed, loader.is_gathered = rank, ranks, ranks > 1, True
    [loader.seed] = broadcast_object_list([loader.seed])
    loader.spec.schedule()  # Refuses a global_batch_size that is too small for these ranks.
    prepared = PreparedLoader(accelerator, loader, may_validate)
    accelerator.register_for_checkpointing(prepared)
    accelerate.data_loader.DataLoader = _build_plain_loader
    return prepared


def _build_plain_loader(dataset: Any, *arguments: Any, **keywords: Any) -> Any:
    """For any loader but Accelerate's own, `skip_first_batches` builds one of torch's, which has no `set_epoch`.

    It has no hook, so this takes the place of that class in its module. Other loaders are built as they were.
    """
    loader: Any = torch.utils.data.DataLoader(dataset, *arguments, **keywords)
    if isinstance(dataset, _LazyDataset):
        loader.set_epoch = dataset.set_epoch
    return loader


def _find_rank(accelerator: Accelerator, loader: Loader) -> tuple[int, int]:
    parallelism: Any = getattr(accelerator, "parallelism_config", None)
    shares_batches = parallelism is not None and parallelism.non_data_parallel_size > 1
    if shares_batches and loader.world_size != parallelism.data_parallel_size:
        raise ConfigError(
            "With tensor or context parallelism, several processes need the same batches. Give the loader its "
            "data-parallel rank= and world_size= before preparing it."
        )
    if shares_batches or loader.world_size > 1:
        return loader.rank, loader.world_size
    return accelerator.process_index, accelerator.num_processes


class PreparedLoader:
    """What `prepare` makes of a `loader` for an `accelerator`. Other attributes are read and set on that loader.

    With `may_validate`, a pass that is left early without an optimizer step is not resumed from a saved state.
    """

    def __init__(self, accelerator: Accelerator, loader: Loader, may_validate: bool = False) -> None:
        # skip_first_batches builds a torch DataLoader from these. It drops the first of the batch sampler's items,
        # which are functions that load a batch, so the skipped ones are never loaded.
        for_skipping = {
            "dataset": _LazyDataset(self.set_epoch),
            "batch_sampler": _LazyBatchSampler(loader, self._lazy_batches, self.set_epoch),
            "collate_fn": itemgetter(0),
            "num_workers": 0,
            "prefetch_factor": None,
            "generator": torch.Generator(),  # Or it would draw from torch's own, and change a resumed run's dropout.
        }
        vars(self).update(
            for_skipping, loader=loader, _accelerator=accelerator, _finished=None, _may_validate=may_validate
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "loader":
            raise AttributeError(name)
        return getattr(self.loader, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            vars(self)[name] = value
        else:
            setattr(self.loader, name, value)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Batch]:
        epoch = _Epoch(self._accelerator, self.loader, self._may_validate)
        self._finished: Mapping[str, Any] | None = None
        try:
            epoch.start()
            while epoch.batches_left:
                yield epoch.take()
            epoch.finish()
        finally:
            epoch.close()

    def set_epoch(self, epoch: int) -> None:
        """Choose the next `epoch`. A position just loaded for that same epoch is kept, even if it is the end."""
        if self._finished and self._finished["epoch"] == epoch:
            self.loader.load_state_dict(self._finished)
        self._finished = None
        self.loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The loader's state."""
        return self.loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load a `state`. After one from an epoch's last batch comes the next epoch, as with Accelerate's loaders."""
        self.loader.load_state_dict(state)
        self._finished = None
        if state["position"] and not self.loader.spec.steps(state["epoch"]).count(state["position"]):
            self._finished = state
            self.loader.set_epoch(state["epoch"] + 1)

    def _lazy_batches(self) -> Iterator[list[Callable[[], Batch]]]:
        loader, epoch = self.loader, _Epoch(self._accelerator, self.loader, self._may_validate)
        has_moved_on, self._finished = self._finished is not None, None
        loader.set_epoch(loader.next_epoch)
        try:
            for number in range(len(loader)):
                yield [partial(epoch.take_number, number)]
            if epoch.batches is not None:
                epoch.finish()
            elif not has_moved_on:  # Every batch was skipped.
                loader.set_epoch(loader.next_epoch + 1)
        finally:
            epoch.close()


class _Epoch(DataLoaderStateMixin):
    """One pass over a loader. `accumulate` and `gather_for_metrics` read its `end_of_dataloader` and `remainder`."""

    def __init__(self, accelerator: Accelerator, loader: Loader, may_validate: bool) -> None:
        self._is_validation = may_validate  # Until an optimizer steps during the pass.
        self.gradient_state, self._loader = accelerator.gradient_state, loader
        self._device = accelerator.device if accelerator.device_placement else None
        self._non_blocking = accelerator.non_blocking
        self.batches: Any = None

    def start(self) -> None:
        steps, position = self._loader.spec.steps(self._loader.next_epoch), self._loader.cursor.upcoming.position
        self.batches_left, self.batches = steps.count(position), iter(self._loader)
        self._position = self._loader.cursor.reached
        self._hook = register_optimizer_step_post_hook(self._note_step) if self._is_validation else None
        self.begin()
        self._remainders = steps.counts_before_padding(position)
        self.remainder = self._remainders.get(0, 0)

    def take(self) -> Batch:
        batch = next(self.batches)
        self.batches_left -= 1
        # Each bucket ends with padding, which gather_for_metrics cuts off only at what it takes for the end.
        # In training, that would also make `accumulate` step.
        self.end_of_dataloader = not self.batches_left or (
            self._is_validation and bool(self._remainders.get(self.batches_left))
        )
        self.remainder = self._remainders.get(self.batches_left if self.end_of_dataloader else 0, 0)
        return batch if self._device is None else send_to_device(batch, self._device, self._non_blocking)

    def take_number(self, number: int) -> Batch:
        """The first call says where in the epoch to start, whatever position was loaded. The others follow it."""
        if self.batches is None:
            step, micro_batch = divmod(number, self._loader.micro_batches)
            epoch = self._loader.next_epoch
            self._loader.cursor.seek(epoch, self._loader.spec.steps(epoch).step_start(step))
            self.start()
            for _ in range(micro_batch):
                self.take()
        return self.take()

    def finish(self) -> None:
        """Let the loader see the end, which moves its state to the start of the next epoch."""
        next(self.batches, None)

    def close(self) -> None:
        if self.batches is not None:
            self.batches.close()
            self.end()
            if self._hook:
                self._hook.remove()
            # The next pass will start from the top, so it must do so in a resumed run too.
            if self._is_validation and self._loader.cursor.reached is self._position:
                self._loader.set_epoch(self._loader.next_epoch)

    def _note_step(self, *_: Any) -> None:
        self._is_validation = False


@dataclass
class _LazyDataset:
    """A dataset whose indices are functions that give its items."""

    set_epoch: Callable[[int], None]

    def __getitem__(self, load: Callable[[], Batch]) -> Batch:
        return load()


@dataclass
class _LazyBatchSampler:
    """A batch sampler with one function for each batch of the next epoch."""

    loader: Loader
    items: Callable[[], Iterator[list[Callable[[], Batch]]]]
    set_epoch: Callable[[int], None]  # transformers' Trainer calls this on what skip_first_batches returns.

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[list[Callable[[], Batch]]]:
        return self.items()
