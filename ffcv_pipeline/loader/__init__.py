"""The loader."""

from ._stats import Stats
from .loader import Loader, OrderOption

__all__ = ["Loader", "OrderOption", "Stats"]
