"""A loader under Lightning's Trainer. Importing ffcv_pipeline registers it, so it imports neither Lightning nor torch.

Lightning passes `set_epoch` the number of epochs that it has finished, which is not always the epoch that comes next.
With `max_steps`, a run that resumes at an epoch's end goes back into that epoch and counts it a second time. Only the
training loop's progress shows that, so the Trainer is looked up on the call stack.
"""

import os
import traceback
import warnings
import weakref
from typing import TYPE_CHECKING, Any

from .._utils import hooks

if TYPE_CHECKING:
    from ..loader import Loader

_PACKAGES = ("lightning.", "lightning_fabric.", "pytorch_lightning.")
# For each training loop, since Lightning may ask for a new loader in every epoch.
_EPOCHS_COUNTED_TWICE: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def _set_epoch(loader: "Loader", epoch: int) -> bool:
    frames = [frame for frame, _ in traceback.walk_stack(None)]
    modules = (frame.f_globals.get("__name__", "") for frame in frames)
    if not next((name for name in modules if not name.startswith("ffcv_pipeline.")), "").startswith(_PACKAGES):
        return False
    trainer: Any = next((one.f_locals["self"] for one in frames if one.f_code.co_qualname.startswith("Trainer.")), None)
    try:
        if trainer.training:
            _start_training_epoch(loader, trainer.fit_loop, epoch)
        return trainer.training
    except AttributeError as error:
        warnings.warn(
            f"The loader cannot find the training loop of this version of Lightning ({error}), so a resumed run may "
            "repeat or skip batches. Upgrade ffcv-pipeline, or use Lightning 2.6.",
            stacklevel=3,
        )
        return False


def _start_training_epoch(loader: "Loader", loop: Any, finished: int) -> None:
    # From an epoch's end, Lightning resumes without loading the state, so a random seed would be lost. Unsharded
    # ranks keep theirs, which may be all that makes their batches differ.
    if loader.has_random_seed and loop.trainer.world_size == 1:
        loader.seed = int(os.environ.get("PL_GLOBAL_SEED", 0))
    cursor, loaded, twice = loader.cursor, loader.cursor.loaded, _EPOCHS_COUNTED_TWICE.get(loop, 0)
    if loaded is None or not loop.restarting:
        return cursor.seek(max(finished - twice, 0))
    progress = loop.epoch_loop.batch_progress.current
    is_at_end = progress.processed >= loop.trainer.num_training_batches
    moves_on = is_at_end and progress.completed < progress.processed  # It was saved during its last step.
    _EPOCHS_COUNTED_TWICE[loop] = twice = max(finished - loaded.epoch - moves_on, twice)
    if is_at_end and not moves_on:  # Lightning asks for one more batch, which limit_train_batches may have left.
        return cursor.seek(loaded.epoch, loader.spec.count_positions(loaded.epoch))
    return cursor.seek(finished - twice, 0) if moves_on else cursor.seek(loaded.epoch)


hooks.on_set_epoch.append(_set_epoch)
