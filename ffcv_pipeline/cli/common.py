"""What several commands share: arguments, plain output, and reporting an error once for all ranks."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from .._utils.display import Display
from .._utils.text import printable
from ..errors import ConfigError, Error


def say(line: str) -> None:
    """Print at once. File names can hold escape codes, and characters that the terminal's encoding cannot."""
    encoding = sys.stdout.encoding or "utf-8"
    line = printable(line).replace("\n", "\\n")  # A name must not pass for a line of ours.
    print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def counted(count: int, one: str, several: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"


Dataset = Annotated[
    list[str],  # A Path would spoil a URL.
    typer.Argument(help="Dataset files, ours or FFCV's, or images in place: paths, URLs or quoted patterns."),
]


def as_given(names: list[str]) -> str | list[str]:
    """One name stands by itself, so that a single shard can be looked at without the others."""
    from ..storage.names import Alone

    return Alone(names[0]) if len(names) == 1 else names


def check_picture_path(path: Path) -> None:
    """Before the work, so that it is not wasted."""
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise ConfigError(f"{path}: give the picture a name that ends in .png or .jpg.")
    if not path.parent.is_dir():
        raise ConfigError(f"{path}: there is no folder {path.parent}. Make it first.")


_SECONDS_TO_DEFER = 15


@contextmanager
def reporting_once() -> Iterator[None]:
    try:
        yield
    except (Error, OSError):
        # Most errors strike every rank. The node's first reports it and exits, and the launcher then ends the others
        # while they wait here. A rank that is still alive afterwards had an error of its own.
        if "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("LOCAL_RANK", "0") != "0":
            time.sleep(_SECONDS_TO_DEFER)
        raise
    finally:
        for stream in (sys.stdout, sys.stderr):  # What a library failed to print must not change the exit status.
            Display(stream).flush()
