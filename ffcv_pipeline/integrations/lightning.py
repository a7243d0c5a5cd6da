"""A loader under Lightning's Trainer. Importing ffcv_pipeline registers it, so it imports neither Lightning nor torch.

Lightning tells a loader that is not torch's own only one thing: through `sampler.set_epoch`, the number of epochs that
it has finished. The seed, the data-parallel ranks and the loop's progress are read from the Trainer on the call stack.
"""

import math
import os
import sys
import traceback
import warnings
import weakref
from typing import TYPE_CHECKING, Any

from .._utils import hooks

if TYPE_CHECKING:
    from ..loader import Loader

_PACKAGES = ("lightning", "lightning_fabric", "pytorch_lightning")
_MOST_PASSES = 1 << 20  # In one epoch, of a loader that is cycled beside one without a length.
# With `max_steps`, a run that resumes at an epoch's end goes back into that epoch and counts it again. This is kept for
# each training loop, since Lightning may ask for a new loader in every epoch.
_EPOCHS_COUNTED_TWICE: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def _package(frame: Any) -> str:
    return frame.f_globals.get("__name__", "").partition(".")[0]


def _running_trainer() -> Any:
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_qualname.startswith("Trainer."))
    return next((frame.f_locals.get("self") for frame in frames if _package(frame) in _PACKAGES), None)


def is_starting_epoch() -> bool:
    """Whether a Trainer is asking for the first batch of a training epoch."""
    try:
        return _running_trainer().fit_loop.epoch_loop.batch_progress.current.ready == 0
    except AttributeError:  # There is no Trainer.
        return False


def _find_ranks() -> tuple[int, int] | None:
    """As Lightning gives them to a DistributedSampler. Tensor-parallel processes share one rank."""
    if not any(name in sys.modules for name in _PACKAGES):
        return None
    try:
        found = getattr(_running_trainer(), "distributed_sampler_kwargs", None)
    except AssertionError:  # The strategy has not made its device mesh yet.
        return None
    return (found["rank"], found["num_replicas"]) if found else None


def _set_epoch(loader: "Loader", finished: int) -> bool:
    callers = (_package(frame) for frame, _ in traceback.walk_stack(None))
    if next((package for package in callers if package != "ffcv_pipeline"), None) not in _PACKAGES:
        return False
    trainer = _running_trainer()
    try:
        _take_seed(loader, trainer)
        if trainer.training:
            _start_training_epoch(loader, trainer, finished)
        else:
            loader.cursor.seek(0 if trainer.overfit_batches else finished)
    except AttributeError as error:
        warnings.warn(
            f"The loader cannot find the training loop of this version of Lightning ({error}), so a resumed run may "
            "repeat or skip batches. Upgrade ffcv-pipeline, or use Lightning 2.6.",
            stacklevel=3,
        )
        return False
    return True


def _take_seed(loader: "Loader", trainer: Any) -> None:
    """That of `seed_everything`, or else 0. A random one would be lost, as an epoch's end is resumed without a state.

    Ranks that each load the whole dataset keep theirs, which may be all that makes their batches differ.
    """
    if loader.has_default_seed and loader.world_size == (_find_ranks() or (0, 1))[1]:
        loader.seed = trainer.strategy.broadcast(int(os.environ.get("PL_GLOBAL_SEED", 0)))  # Ranks may be seeded apart.
        loader.has_default_seed = True


def _start_training_epoch(loader: "Loader", trainer: Any, finished: int) -> None:
    loop, cursor, passes = trainer.fit_loop, loader.cursor, _count_passes(loader, trainer)
    progress, loaded = loop.epoch_loop.batch_progress, cursor.loaded
    stride, twice = 0 if trainer.overfit_batches else passes, _EPOCHS_COUNTED_TWICE.get(loop, 0)
    if loaded is None or not loop.restarting:
        return cursor.seek(max(finished - twice, 0) * stride)

    if getattr(
        loop, "restarted_on_epoch_start", False
    ):  # It still has the last epoch's count, and would skip this one.
        progress.reset_on_run()
    done = progress.current.processed
    is_at_end, was_saved_in_step = done >= trainer.num_training_batches, progress.current.completed < done
    moves_on = is_at_end and was_saved_in_step
    _EPOCHS_COUNTED_TWICE[loop] = twice = max(finished - loaded.epoch // passes - moves_on, twice)
    if moves_on:
        return cursor.seek((finished - twice) * stride, 0)
    steps = loader.spec.steps(loaded.epoch)
    if is_at_end:  # Lightning asks for one more batch, which limit_train_batches may have left.
        return cursor.seek(loaded.epoch, steps.length)

    # The state counts the batches handed out, and Lightning those that were trained on. After an exception they differ.
    step, micro_batch = divmod(done - loaded.epoch % passes * len(loader), loader.micro_batches)
    start, end = steps.step_start(step), steps.step_start(step + 1)
    if step >= 0 and (loaded.position == start or (loaded.position == end and not was_saved_in_step)):
        progress.is_last_batch = False  # Or Lightning would end the epoch without the batch that failed.
        return cursor.seek(loaded.epoch, start, micro_batch)
    return cursor.seek(loaded.epoch)


def _count_passes(loader: "Loader", trainer: Any) -> int:
    """How many of the loader's epochs start in one of Lightning's, which cycles the shorter of several loaders."""
    combined = trainer.fit_loop._combined_loader  # noqa: SLF001
    if len(combined.flattened) == 1 or combined._mode != "max_size_cycle":  # noqa: SLF001
        return 1
    return max(math.ceil(min(trainer.num_training_batches / max(len(loader), 1), _MOST_PASSES)), 1)


hooks.on_set_epoch.append(_set_epoch)
hooks.find_ranks.append(_find_ranks)
