"""Importing optional dependencies."""

from importlib import import_module
from types import ModuleType

from .errors import MissingExtraError


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which command installs it. `purpose` starts the sentence: "Reading Parquet"."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module}, which could not be imported ({error}). "
            f"Install it with: pip install 'ffcv-pipeline[{extra}]'"
        ) from error
