"""`ffcv-pipeline export`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    run_folder: Annotated[Path, typer.Argument(help="The folder of a training run.")],
    output: Annotated[Path, typer.Argument(help="The .onnx file to write.")],
    best: Annotated[bool, typer.Option("--best", help="Export the best weights instead of the final ones.")] = False,
    arch: Annotated[
        str | None, typer.Option(help="For a model of your own, its package.module:factory. A run never imports it.")
    ] = None,
) -> None:
    """Export a run's model to ONNX, and check it against torch."""
    from ..training.evaluate.export import export

    export(run_folder, output, best=best, arch=arch)
