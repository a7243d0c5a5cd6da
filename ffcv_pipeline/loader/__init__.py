"""The loader."""

from .engine.epoch import Stats
from .loader import Loader
from .ordering import OrderOption

__all__ = ["Loader", "OrderOption", "Stats"]
