"""A field's module offers its decoders without importing them, since writing has no use for Numba."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any


def decoders_on_demand(module: str, exported: Sequence[str]) -> Callable[[str], Any]:
    """A module's `__getattr__`."""

    def find(name: str) -> Any:
        if name not in exported:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(import_module(".decoders", __package__), name)

    return find
