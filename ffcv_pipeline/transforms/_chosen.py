"""Stages that act on some samples only, named by their index in the file."""

from typing import Any

import numpy as np

from ..pipeline._arguments import _numbers, refuse


def checked(owner: object, indices: Any) -> np.ndarray:
    """Sorted."""
    given = list(indices) if isinstance(indices, set | frozenset) else indices
    numbers = _numbers(given)
    is_empty = hasattr(given, "__len__") and getattr(given, "ndim", 1) == 1 and not len(given)
    are_ids = numbers.ndim == 1 and numbers.size and numbers.dtype != bool and numbers.min() >= 0
    if not is_empty and (not are_ids or (numbers % 1).any()):
        raise refuse(owner, "indices", indices, "a list of samples' indices in the file")
    return np.sort(numbers.astype(np.int64))


def among(ids: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Whether each id is one of the sorted indices."""
    return np.searchsorted(indices, ids, "left") < np.searchsorted(indices, ids, "right")
