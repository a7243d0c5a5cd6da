"""Finding out what limits a loader."""

from .report import Report
from .session import profile

__all__ = ["Report", "profile"]
