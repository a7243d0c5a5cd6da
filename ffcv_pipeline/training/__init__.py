"""The trainer behind the commands `train`, `eval` and `export`, and `fuse` for training loops of your own.

`command` and `api` are the entry points. `session` builds a run from its `config`, or from a checkpoint, and `loop`
runs it, one `step` at a time. Start reading at `loop`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import train
    from .model.fused import fuse
    from .run.folder import Run

__all__ = ["Run", "fuse", "train"]

_MODULES = {"Run": "run.folder", "fuse": "model.fused", "train": "api"}


def __getattr__(name: str) -> Any:
    """Importing torch takes seconds, and reading a config does not need it."""
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
