"""Fast, reproducible image loading for GPU training, compatible with FFCV's files and interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .integrations import lightning as _lightning  # noqa: F401  It registers the loader's hooks.

if TYPE_CHECKING:
    from .integrations.dataloader.loader import DataLoader
    from .integrations.dataloader.translate import register_transform
    from .lazy_image import open_image
    from .loader import Loader
    from .presets import ProgressiveResolution, imagenet_loader
    from .profiling import profile
    from .writer import DatasetWriter

__version__ = "0.3.0"
__all__ = [
    "DataLoader",
    "DatasetWriter",
    "Loader",
    "ProgressiveResolution",
    "imagenet_loader",
    "open_image",
    "profile",
    "register_transform",
]

# Exports are resolved on first use, so that commands with no use for torch do not spend seconds importing it.
_HOMES = {
    "DataLoader": "integrations.dataloader.loader",
    "DatasetWriter": "writer",
    "Loader": "loader",
    "ProgressiveResolution": "presets",
    "imagenet_loader": "presets",
    "open_image": "lazy_image",
    "profile": "profiling",
    "register_transform": "integrations.dataloader.translate",
}
_SUBMODULES = (
    "errors",
    "fields",
    "integrations",
    "loader",
    "pipeline",
    "presets",
    "reader",
    "training",
    "transforms",
    "traversal_order",
    "writer",
)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    if name in _SUBMODULES:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES, "__version__"]
