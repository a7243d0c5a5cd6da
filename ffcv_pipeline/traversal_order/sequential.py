import numpy as np

from .base import GlobalOrder

__all__ = ["Sequential"]


class Sequential(GlobalOrder):
    """The order of `indices`."""

    def _arrange(self, ids: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        return ids
