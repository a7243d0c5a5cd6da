"""`ffcv-pipeline preview`."""

from pathlib import Path
from typing import Annotated

import typer

from .common import Dataset, as_given, check_picture_path, say


def command(
    file: Dataset,
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to write.")] = Path("grid.png"),
    count: Annotated[int, typer.Option(min=1, max=1024, help="How many samples.")] = 32,
    resolution: Annotated[int, typer.Option(min=16, max=1024, help="Side of each crop.")] = 160,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the samples and their crops.")] = 0,
) -> None:
    """Draw samples as training sees them, cropped and flipped, with their class names."""
    from ..preview import draw_grid

    check_picture_path(output)
    draw_grid(as_given(file), count, resolution, seed).save(output)
    say(f"Wrote {output}.")
