"""`ffcv-pipeline profile`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from .common import Dataset, as_given, check_picture_path
from .source_options import with_source_options


class Device(StrEnum):
    CPU = "cpu"
    GPU = "gpu"
    AUTO = "auto"


@with_source_options
def command(
    file: Dataset,
    resolution: Annotated[int, typer.Option(min=1, help="Side of the training crops.")] = 224,
    batch_size: Annotated[int, typer.Option(min=1)] = 256,
    workers: Annotated[int | None, typer.Option(min=1, help="Loader threads. By default, one a usable core.")] = None,
    model: Annotated[str | None, typer.Option(help="Also time resnet50, timm:NAME or module:factory.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Also draw the report to this picture.")] = None,
    seconds: Annotated[float, typer.Option(min=0.1, help="About how long to measure for.")] = 20,
    decode_on: Annotated[
        Device, typer.Option(help="Where the loader decodes JPEGs. The other is timed too.")
    ] = Device.CPU,
    **options: Any,
) -> None:
    """Find what limits an epoch: storage, decoding, a stage, the transfer or the model.

    For images in place, it also says what each way of converting them would gain.
    """
    from ..profiling import profile
    from ..profiling.report import require_plotting, save_plot
    from ..profiling.session import standard_loader
    from ..training.splits import open_split

    if plot:
        check_picture_path(plot)
        require_plotting()
    opened = open_split(as_given(file), "train", **options)
    loader = standard_loader(*opened, resolution, batch_size, workers, decode_on.value)
    report = profile(loader, model, seconds=seconds, quiet=as_json)
    if as_json:
        print(json.dumps(report.as_dict(), indent=2))
    if plot:
        save_plot(report, plot)
