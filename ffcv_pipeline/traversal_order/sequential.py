import numpy as np

from .base import Extents, GlobalOrder

__all__ = ["Sequential"]


class Sequential(GlobalOrder):
    """The order of `indices`."""

    @staticmethod
    def arrange(ids: np.ndarray, extents: Extents, random: np.random.RandomState) -> np.ndarray:
        return ids
