"""Relabelling chosen samples."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..errors import PipelineError
from ..pipeline import State, _arguments
from ..pipeline._builtin import BatchOperation, require_array
from ..pipeline._context import Context
from . import _chosen

__all__ = ["ReplaceLabel"]


class ReplaceLabel(BatchOperation):
    """Give `new_label` to the samples with these indices in the file."""

    _overwrites_input = True

    def __init__(self, indices: ArrayLike, new_label: ArrayLike) -> None:
        self.indices, self.new_label = _chosen.checked(self, indices), new_label
        if not _arguments._numbers(new_label).size:
            raise _arguments.refuse(self, "new_label", new_label, "a number, or an array of the label's shape")

    def _declare(self, state: State) -> State:
        require_array(state)
        given, dtype = np.asarray(self.new_label), np.dtype(state.dtype)
        try:
            np.broadcast_to(given, state.shape)
        except ValueError:
            raise PipelineError(f"new_label has shape {given.shape}, but the labels {tuple(state.shape)}") from None
        if dtype.kind != "f" and (given.astype(dtype) != given).any():
            raise PipelineError(f"labels of {dtype} cannot hold {given.tolist()}. Put Convert(np.float32) before it")
        return replace(state, jit_mode=True)

    def _apply(self, batch: np.ndarray, context: Context) -> np.ndarray:
        labels = batch.copy()
        labels[_chosen.among(context.ids, self.indices)] = self.new_label
        return labels
