"""The `train` command: print what a run would do, train in this process, or start several ranks."""

import tempfile

import yaml

from .._utils.machine import translate_resource_errors
from ..errors import Error, MissingExtraError
from . import advice, loop
from .config import Config, schedules
from .config.arguments import YamlDumper
from .datasets import inspect_datasets
from .distributed.launch import as_rank, rank_count, ranks_to_start, start_ranks
from .distributed.stopping import Stopped, handlers_restored
from .messages import say, warn
from .model.weights import HubError
from .model_defaults import with_model_defaults


def _dry_run(config: Config, ranks: int) -> None:
    """Print the config and the schedule. All of it is YAML, so the output serves as a config file."""
    say(yaml.dump(config.sections(), Dumper=YamlDumper, sort_keys=False, allow_unicode=True))
    batch, details = config.training.global_batch_size or config.training.batch_size * ranks, ""
    if config.data.train_dataset or config.data.val_dataset:
        try:
            datasets = inspect_datasets(config)
            batch = datasets.global_batch_size(config, ranks)
            details = f"\n# classes: {datasets.num_classes}, steps an epoch: {datasets.steps_per_epoch(batch, config)}"
        except Error as error:  # The files may be on another machine, or not written yet.
            warn(f"This run would be refused here. {error}")
    say(f"# ranks: {ranks}, images a step: {batch}{details}")
    if config.training.eval_only:
        return
    say("# epoch  resolution  lr at start    lr at end")
    for epoch in range(config.training.epochs):
        start, end = (schedules.learning_rate(config, time) for time in (epoch, epoch + 1))
        say(f"# {epoch:5}  {schedules.resolution(config, epoch):10}  {start:11.6g}  {end:11.6g}")
    if config.lr.lr_schedule_type == "plateau":
        say("# These rates assume that top-1 keeps rising.")


def run(config: Config, *, dry: bool = False) -> int:
    """Do what `config` says, and return the exit status."""
    with handlers_restored(), translate_resource_errors("training"):
        return _run(config, dry)


def _run(config: Config, dry: bool) -> int:
    try:
        config = with_model_defaults(config)
    except (HubError, MissingExtraError) as error:
        if not dry:
            raise
        warn(f"This run would be refused here, and the keys below lack the weights' own preprocessing. {error}")
    if not dry and (ranks := ranks_to_start(config)):
        with tempfile.NamedTemporaryFile("w", prefix="ffcv-pipeline-", suffix=".yaml") as file:
            # Only its owner can read the file, which has the datasets' credentials.
            yaml.dump(config.model_dump(mode="json"), file, YamlDumper)
            file.flush()
            return start_ranks(config, ranks, ["-m", "ffcv_pipeline", "train", "--config-file", file.name])
    try:
        with as_rank(config, rendezvous=not dry):
            advice.review_config(config)
            if dry:
                _dry_run(config, rank_count(config))
            else:
                loop.train(config)
    except Stopped as stopped:
        return stopped.exit_status
    return 0
