"""Relabelling chosen samples."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..errors import PipelineError
from ..format.column import Column
from ..pipeline import State, arguments
from ..pipeline.context import Context
from ..pipeline.stage import Stage
from ..pipeline.state import require_array
from ..pipeline.steps import BatchStep, Step
from . import _chosen

__all__ = ["ReplaceLabel"]


class ReplaceLabel(Stage):
    """Give `new_label` to the samples with these `indices` in the file."""

    overwrites_input = True

    def __init__(self, indices: ArrayLike, new_label: ArrayLike) -> None:
        self.indices, self.new_label = _chosen.checked(self, indices), new_label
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
            labels[_chosen.among(context.ids, indices)] = given
            return labels

        return BatchStep(replace(state, jit_mode=True), relabel, is_view=True)
