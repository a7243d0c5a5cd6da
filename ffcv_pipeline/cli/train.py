"""`ffcv-pipeline train`."""

import sys
from typing import Annotated

import typer

from .common import reporting_once

CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}


def command(
    context: typer.Context,
    config_file: Annotated[
        list[str] | None,
        typer.Option(
            "--config-file",
            metavar="FILE",
            help="A YAML file, or a recipe such as rn50_16_epochs or finetune. Of several, later ones override.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print every key's value and each epoch's resolution and rate, and stop.")
    ] = False,
) -> None:
    """Train, fine-tune or validate a classifier.

    Any key can be set as --section.key=value, and --dry-run lists them all. For example:

    ffcv-pipeline train --config-file finetune --data.train_dataset=pets --data.val_fraction=0.2

    ffcv-pipeline train --config-file rn50_16_epochs --data.train_dataset=train.ffcv --data.val_dataset=val.ffcv

    Give the run a --logging.run_name=NAME, and the same command continues it from its last checkpoint.
    """
    from ..training.config.files import load_config

    with reporting_once():
        config = load_config(config_file or [], context.args)
        from ..training.command import run  # Only now, so that a typing mistake does not wait for torch.

        status = run(config, dry=dry_run)
    sys.exit(status)
