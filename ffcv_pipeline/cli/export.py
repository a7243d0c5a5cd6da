"""`ffcv-pipeline export`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    run_folder: Annotated[Path, typer.Argument(help="The folder of a training run.")],
    output: Annotated[Path, typer.Argument(help="The .onnx file to write.")],
    best: Annotated[bool, typer.Option("--best", help="Export the best weights instead of the final ones.")] = False,
) -> None:
    """Export a run's model to ONNX, and check it against torch."""
    from ..training.export import export

    export(run_folder, output, best=best)
