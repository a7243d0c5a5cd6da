"""`ffcv-pipeline preview`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .common import Dataset, as_given, check_picture_path, say
from .source_options import with_source_options


@with_source_options
def command(
    file: Dataset,
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to write.")] = Path("grid.png"),
    count: Annotated[int, typer.Option(min=1, max=1024, help="How many samples.")] = 32,
    resolution: Annotated[int, typer.Option(min=16, max=1024, help="Side of each crop.")] = 160,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the samples and their crops.")] = 0,
    **options: Any,
) -> None:
    """Draw samples as training sees them, cropped and flipped, with their class names."""
    from ..preview import draw_grid
    from ..training.splits import open_split

    check_picture_path(output)
    opened = open_split(as_given(file), "train", **options)
    draw_grid(*opened, count, resolution, seed).save(output)
    say(f"Wrote {output}.")
