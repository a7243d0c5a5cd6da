"""Adapters for training frameworks. `accelerate` is imported on first use, since it imports its framework."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name == "accelerate":
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
