"""`ffcv-pipeline demo`."""

import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from .._utils.credentials import without_credentials
from ..errors import Error

CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}
_SECONDS_OF_LOADING = 2
_NEXT_STEPS = """
For real ImageNet, with {{train,val}}/<class>/*.JPEG under IMAGENET_DIR (about 340 GB; `500 1 90` makes about 70):
{activate}
  IMAGENET_DIR=/path/to/imagenet WRITE_DIR=data bash write_dataset.sh 500 0.5 90
  ffcv-pipeline train --config-file rn50_16_epochs --logging.run_name=rn50 \\
      --data.train_dataset=data/train_500_0.5_90.ffcv --data.val_dataset=data/val_500_0.5_90.ffcv"""


def command(
    context: typer.Context,
    folder: Annotated[Path, typer.Option(help="Where the images, the files and the run go.")] = Path("demo"),
) -> None:
    """Generate images, convert them, time the loader and train ResNet-50. It downloads nothing.

    Any --section.key=value goes on to `train`.
    """
    from ..training.config.files import RECIPES, load_config
    from .sample_images import CLASSES, generate

    recipe = str(RECIPES / "demo.yaml")
    load_config([recipe], context.args)  # Refuses a mistake now, not three steps later.
    _heading(f"1/4 Generating images of {len(CLASSES)} classes in {folder / 'images'}")
    images = generate(folder / "images")

    _heading("2/4 Converting them")
    files = {split: folder / f"{split}_500_0.5_90.ffcv" for split in ("train", "val")}
    for split, file in files.items():
        settings = ["--max-resolution", "500", "--compress-probability", "0.5", "--jpeg-quality", "90"]
        _run("write", str(images), str(file), "--split", split, *settings)

    _heading("3/4 Timing the loader (its first use compiles the kernels)")
    print(f"{_images_per_second(files['train']):,.0f} images/s: decoded, cropped to 160 px, flipped and normalised")

    from ..training.distributed.ranks import gpu_count
    from ..training.run.folder import LOG, new_run_name

    ranks = 1 if gpu_count() == 1 else 2
    _heading(f"4/4 Training on {ranks} rank{'s' * (ranks > 1)}, with rising resolution")
    arguments = [f"--data.{split}_dataset={file}" for split, file in files.items()]
    arguments += [f"--dist.world_size={ranks}", f"--logging.folder={folder / 'runs'}"]
    arguments += [f"--logging.run_name={new_run_name()}", *context.args]
    _run("train", "--config-file", recipe, *arguments)

    logging = load_config([recipe], arguments).logging
    log = Path(logging.folder, str(logging.run_name), LOG)
    top_1, chance = json.loads(log.read_text().splitlines()[-1])["top_1"], 1 / len(CLASSES)
    if top_1 < 3 * chance:
        raise Error(f"The model reached a top-1 of {top_1:.0%}, under three times chance ({chance:.0%}). See {log}.")
    _heading(f"Done: top-1 is {top_1:.0%}, where chance is {chance:.0%}")
    print(_NEXT_STEPS.format(activate=_activation()))


def _heading(text: str) -> None:
    typer.secho(f"\n{text}", bold=True)


def _run(*arguments: str) -> None:
    """Show a command as one would type it, and run it. If it fails, it has said why."""
    print(f"$ {shlex.join(['ffcv-pipeline', *map(without_credentials, arguments)])}", flush=True)
    with subprocess.Popen([sys.executable, "-m", "ffcv_pipeline", *arguments]) as process:
        previous = signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        try:
            status = process.wait()
        except KeyboardInterrupt:  # The terminal has told the command too, and it may be saving.
            status = process.wait()
        finally:
            signal.signal(signal.SIGTERM, previous)
    if status:
        raise typer.Exit(status if status > 0 else 128 - status)


def _images_per_second(file: Path) -> float:
    from ..presets import imagenet_loader

    loader = imagenet_loader(file, batch_size=64, resolution=160)
    for _ in loader:
        pass
    count, started = 0, time.perf_counter()
    while time.perf_counter() - started < _SECONDS_OF_LOADING:
        count += sum(len(labels) for _, labels in loader)
    return count / (time.perf_counter() - started)


def _activation() -> str:
    """Under `make demo`, the command is in an environment that the user's shell has not activated."""
    script = Path(sys.prefix, "bin", "activate")
    return f"\n  source {shlex.quote(str(script))}" if script.exists() else ""
