"""`ffcv-pipeline eval`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ..errors import ConfigError
from .common import reporting_once

CONTEXT_SETTINGS = {"ignore_unknown_options": True}


def command(
    source: Annotated[
        str, typer.Argument(metavar="RUN_FOLDER_OR_WEIGHTS", help="The folder of a training run, or a file of weights.")
    ],
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="The dataset: files, a glob or a URL.")],
    best: Annotated[
        bool, typer.Option("--best", help="Score the run's best weights instead of its final ones.")
    ] = False,
    arch: Annotated[
        str | None, typer.Option(help="The model, if it is your own package.module:factory or there is no model.json.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON, with the log's keys.")] = False,
    predictions: Annotated[Path | None, typer.Option(help="Also write each image's prediction to this .csv.")] = None,
) -> None:
    """Score a run's weights on a dataset, overall and for each class, as the run itself validated.

    Any key of `train` can be set as --section.key=value, such as --validation.resolution=288 or --dist.world_size=8.
    """
    with reporting_once():
        names, settings = _split([source, *files])
        if len(names) < 2:
            raise ConfigError("Name a run folder or a file of weights, and then the dataset to score it on.")
        from ..training.evaluate.command import evaluate, evaluation_config

        config = evaluation_config(names[0], names[1:], settings, arch, best)
        status = evaluate(config, sys.argv[1:], as_json=as_json, csv_path=predictions)
    sys.exit(status)


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The parser leaves the settings among the names. One without `=` takes the next argument as its value."""
    names: list[str] = []
    settings: list[str] = []
    wants_value = False
    for argument in arguments:
        is_key = argument.startswith("--")
        (settings if is_key or wants_value else names).append(argument)
        wants_value = is_key and "=" not in argument
    return names, settings
