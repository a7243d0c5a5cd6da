"""Writing dataset files."""

from .dataset_writer import DatasetWriter

__all__ = ["DatasetWriter"]
