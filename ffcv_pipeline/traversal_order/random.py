import numpy as np

from .base import GlobalOrder

__all__ = ["Random"]


class Random(GlobalOrder):
    """A new uniform shuffle for each epoch."""

    def _arrange(self, ids: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        random.shuffle(ids)
        return ids
