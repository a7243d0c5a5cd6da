import numpy as np

from .base import Extents, GlobalOrder

__all__ = ["Random"]


class Random(GlobalOrder):
    """A new uniform shuffle for each epoch."""

    @staticmethod
    def arrange(ids: np.ndarray, extents: Extents, random: np.random.RandomState) -> np.ndarray:
        random.shuffle(ids)
        return ids
