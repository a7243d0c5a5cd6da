"""Training from Python."""

import os
import signal
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from .._utils.machine import translate_resource_errors
from ..errors import ConfigError
from . import advice, loop
from .config import GIVEN, Config
from .config.files import Assignment, assignments_in, build_config
from .distributed.launch import as_rank, ranks_to_start
from .distributed.ranks import join_ranks
from .distributed.stopping import Stopped, handlers_restored
from .job import run_job
from .model_defaults import with_model_defaults
from .run.folder import Run


def train(
    config: str | os.PathLike[str] | Mapping[str, Any],
    model: nn.Module | None = None,
    on_epoch: Callable[[dict[str, Any]], object] | None = None,
) -> Run:
    """Do what `ffcv-pipeline train` does, and return the run's folder and log. A run that exists is continued.

    Under `torchrun` or `srun`, call it on every rank. Otherwise it starts any ranks that the config asks for. After
    Ctrl-C it saves and raises `KeyboardInterrupt`, and after SIGTERM or SIGHUP `SystemExit`.

    Args:
        config: A recipe's name, a YAML file, or a dict of sections or of `section.key` names, which may have `extends`.
        model: Trained in place of `model.arch`. Afterwards it has the run's final weights.
        on_epoch: Called with each new line of the log, on rank 0. If `train` starts the ranks, it is called here.
    """
    if model is not None and not isinstance(model, nn.Module):
        raise ConfigError(
            f"train: model is a {type(model).__name__}, not a torch.nn.Module. A name goes in the config's model.arch."
        )
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        raise ConfigError("train: the trainer does the work of DDP itself. Pass model.module.")
    if on_epoch is not None and not callable(on_epoch):
        raise ConfigError(f"train: on_epoch is a {type(on_epoch).__name__}. Give a function of one line of the log.")
    given = assignments_in(config)
    if model is not None:
        given.append(Assignment("model.arch", type(model).__name__ + GIVEN, "train"))
    settled = with_model_defaults(build_config(given), model)
    try:
        with handlers_restored(), translate_resource_errors("training"):
            if ranks := ranks_to_start(settled):
                run = run_job(settled, ranks, model, on_epoch)
            else:
                run = _train_here(settled, model, on_epoch)
    except Stopped as stopped:
        if stopped.exit_status == 128 + signal.SIGINT:
            raise KeyboardInterrupt from None
        raise SystemExit(stopped.exit_status) from None
    return run


def _train_here(config: Config, model: nn.Module | None, on_epoch: Callable[[dict[str, Any]], object] | None) -> Run:
    # A launcher's ranks cannot safely meet a second time, so the group is kept for the program's next call.
    with as_rank(config), join_ranks(keep_group=True):
        advice.review_config(config)
        return loop.train(config, model, on_epoch)
