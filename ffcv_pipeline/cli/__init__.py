"""The `ffcv-pipeline` command.

Each subcommand is the function `command` in the module of its name, with optional `CONTEXT_SETTINGS`. Those modules
import what they need inside `command`, so that `--help` is instant.
"""

import functools
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import typer
from typer.core import TyperGroup

from .._utils.limits import shortage
from .._utils.text import printable
from ..errors import ConfigError, Error
from ..storage.remote.urls import restore_url

_COMMANDS = ("demo", "write", "info", "verify", "preview", "profile", "train", "eval", "export")


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            # The parser's own errors quote the arguments, which a shell's pattern may have filled with any file names.
            if isinstance(message := getattr(error, "message", None), str):
                vars(error)["message"] = printable(message)
            raise


def main() -> None:
    app = typer.Typer(cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Convert ImageNet, load it fast and train on it.")(lambda: None)
    for name in _COMMANDS:
        module = import_module(f"{__name__}.{name}")
        app.command(name, context_settings=getattr(module, "CONTEXT_SETTINGS", None))(
            _refuse_urls_as_paths(module.command)
        )
    try:
        app(prog_name="ffcv-pipeline")
    except Error as error:
        _fail(str(error), error)
    except Exception as error:
        if cause := shortage(error):
            _fail(f"{cause}.", error)
        if not isinstance(error, OSError):
            raise
        _fail(str(error), error)


def _refuse_urls_as_paths(command: Callable[..., None]) -> Callable[..., None]:
    """Taken for a local path, a URL would put its password and signature into file names and messages."""

    @functools.wraps(command)
    def checked(**arguments: Any) -> None:
        for value in arguments.values():
            if isinstance(value, Path) and (url := restore_url(value)):
                raise ConfigError(f"{url} is a URL, but this argument takes a local file or folder. Give a local path.")
        command(**arguments)

    return checked


def _fail(message: str, error: Exception) -> NoReturn:
    text = "\n".join([f"error: {message}", *getattr(error, "__notes__", [])])
    print(printable(text), file=sys.stderr)
    sys.exit(1)
