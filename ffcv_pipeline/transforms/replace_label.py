"""Relabelling chosen samples."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import PipelineError
from ..format.column import Column
from ..pipeline import State, arguments
from ..pipeline.context import Context
from ..pipeline.stage import Stage
from ..pipeline.state import require_array
from ..pipeline.steps import BatchStep, Step

__all__ = ["ReplaceLabel"]


class ReplaceLabel(Stage):
    """Give `new_label` to the samples with these `indices` in the file."""

    overwrites_input = True

    def __init__(self, indices: ArrayLike, new_label: ArrayLike) -> None:
        self.indices, self.new_label = sorted_indices(self, indices), new_label
        if not arguments.numbers(new_label).size:
            raise arguments.refuse(self, "new_label", new_label, "a number, or an array of the label's shape")

    def bind(self, state: State, column: Column) -> Step:
        require_array(state)
        given, dtype = np.array(self.new_label), np.dtype(state.dtype)
        try:
            np.broadcast_to(given, state.shape)
        except ValueError:
            raise PipelineError(f"new_label has shape {given.shape}, but the labels {tuple(state.shape)}") from None
        if dtype.kind != "f" and (given.astype(dtype) != given).any():
            raise PipelineError(f"labels of {dtype} cannot hold {given.tolist()}. Put Convert(np.float32) before it")
        indices = np.array(self.indices)

        def relabel(batch: np.ndarray, context: Context) -> np.ndarray:
            labels = batch.copy()
            labels[is_among(context.ids, indices)] = given
            return labels

        return BatchStep(replace(state, jit_mode=True), relabel, is_view=True)


def sorted_indices(owner: object, indices: Any) -> np.ndarray:
    given = list(indices) if isinstance(indices, set | frozenset) else indices
    ids = arguments.numbers(given)
    is_empty = hasattr(given, "__len__") and getattr(given, "ndim", 1) == 1 and not len(given)
    are_ids = ids.ndim == 1 and ids.size and ids.dtype != bool and ids.min() >= 0
    if not is_empty and (not are_ids or (ids % 1).any()):
        raise arguments.refuse(owner, "indices", indices, "a list of samples' indices in the file")
    return np.sort(ids.astype(np.int64))


def is_among(ids: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Whether each id is one of the sorted indices."""
    return np.searchsorted(indices, ids, "left") < np.searchsorted(indices, ids, "right")
