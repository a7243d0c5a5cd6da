"""Importing optional dependencies."""

import re
import shlex
import sys
from importlib import import_module, metadata
from pathlib import Path
from types import ModuleType

from ..errors import MissingExtraError


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which command installs it. `purpose` starts the sentence: "Reading Parquet"."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module}, which could not be imported ({error}). "
            f"Install it with: {install_command(extra)}"
        ) from error


def install_command(extra: str) -> str:
    """A shell command that adds an extra to this environment.

    It names the extra's own packages. This package is on no index, so pip must never be sent to look for it there.
    """
    checkout = Path(__file__).parents[2]  # Run from a checkout, the package may have no metadata, or outdated metadata.
    return shlex.join([sys.executable, "-m", "pip", "install", *(_requirements(extra) or [f"{checkout}[{extra}]"])])


def _requirements(extra: str) -> list[str]:
    try:
        lines = metadata.requires("ffcv-pipeline") or []
    except metadata.PackageNotFoundError:
        return []
    return [match[1] for line in lines if (match := re.fullmatch(rf"(.+?) *; *extra == ['\"]{extra}['\"]", line))]
