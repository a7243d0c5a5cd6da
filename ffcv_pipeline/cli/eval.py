"""`ffcv-pipeline eval`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import ConfigError
from .common import reporting_once
from .source_options import with_source_options

CONTEXT_SETTINGS = {"ignore_unknown_options": True}


@with_source_options
def command(
    source: Annotated[
        str, typer.Argument(metavar="RUN_FOLDER_OR_WEIGHTS", help="The folder of a training run, or a file of weights.")
    ],
    files: Annotated[
        list[str],
        typer.Argument(metavar="DATASET...", help="A folder of images or converted files: paths, a glob or a URL."),
    ],
    best: Annotated[
        bool, typer.Option("--best", help="Score the run's best weights instead of its final ones.")
    ] = False,
    arch: Annotated[
        str | None, typer.Option(help="The model, if it is your own package.module:factory or there is no model.json.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON, with the log's keys.")] = False,
    predictions: Annotated[Path | None, typer.Option(help="Also write each image's prediction to this .csv.")] = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Of a source with splits. By default val.")] = None,
    val_fraction: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Score only what this data.val_fraction holds out.")
    ] = None,
    no_labels: Annotated[bool, typer.Option("--no-labels", help="Ignore any labels, and write predictions.")] = False,
    **options: Any,
) -> None:
    """Score a run's weights on a dataset, overall and for each class, as the run itself validated.

    For images without labels, it writes predictions.csv.

    Any key of `train` can be set as --section.key=value, such as --validation.resolution=288 or --dist.world_size=8.
    """
    with reporting_once():
        names, settings = _split([source, *files])
        if len(names) < 2:
            raise ConfigError("Name a run folder or a file of weights, and then the dataset to score it on.")
        keys = {"data.val_split": split, "data.val_fraction": val_fraction}
        settings += [f"--{key}={value}" for key, value in keys.items() if value is not None]
        from ..training.evaluate.command import evaluate, evaluation_config

        config = evaluation_config(names[0], names[1:], settings, arch, best)
        status = evaluate(config, sys.argv[1:], as_json=as_json, csv_path=predictions, no_labels=no_labels, **options)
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
