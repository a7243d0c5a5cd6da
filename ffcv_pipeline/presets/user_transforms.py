"""Fitting a preset's `transforms` argument between its own stages, whether they end on arrays or on tensors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..errors import PipelineError
from ..format.column import Column
from ..pipeline import State, dtypes
from ..pipeline.context import Context
from ..pipeline.stage import Stage
from ..pipeline.steps import BatchStep, Step
from ..transforms import Convert, NormalizeImage, ToTensor, View
from ..transforms.callables.checks import is_channels_last


def with_ending(transforms: Sequence[Any], needs_arrays: bool) -> list[Any]:
    """The stages, and one more if they may leave something other than uint8 arrays of height x width x channels."""
    may_convert = any(isinstance(stage, ToTensor | NormalizeImage | Convert | View) for stage in transforms)
    return [*transforms, EndOfTransforms(needs_arrays)] if may_convert else list(transforms)


class EndOfTransforms(Stage):
    """Gives height x width x channels from 0 to 255, and with `needs_arrays` as arrays of the size that they had."""

    fills_memory = False

    def __init__(self, needs_arrays: bool) -> None:
        self.needs_arrays = needs_arrays

    def bind(self, state: State, column: Column) -> Step:
        shape = (*state.shape[1:], state.shape[0]) if state.channels_first else state.shape
        needs_arrays, output = self.needs_arrays, replace(state, shape=shape, channels_first=False)
        if not state.is_guess:
            _require_uint8(dtypes.as_torch(state.dtype))

        def restore(batch: Any, context: Context) -> Any:
            batch = torch.as_tensor(batch)
            _require_uint8(batch.dtype)
            actual = batch.shape[1:]  # A user's function may have moved the channels either way.
            if is_channels_last(actual[::-1]) or (state.channels_first and not is_channels_last(actual)):
                batch = batch.permute(0, 2, 3, 1)
            if needs_arrays and tuple(batch.shape[1:]) != tuple(shape):
                raise PipelineError(
                    f"the transforms turn images of shape {tuple(shape)} into {tuple(batch.shape[1:])}, which cannot "
                    "be mixed. Keep their size, and set it with resolution"
                )
            return batch.cpu().contiguous().numpy() if needs_arrays else batch

        if needs_arrays:
            return BatchStep(State(True, torch.device("cpu"), shape, np.dtype(np.uint8)), restore)
        return BatchStep(replace(output, jit_mode=False, dtype=torch.uint8), restore)


def _require_uint8(dtype: torch.dtype) -> None:
    if dtype != torch.uint8:
        raise PipelineError(
            f"the transforms give {dtype}, but the loader normalises after them and needs uint8 pixels. Normalise with "
            "its mean and std instead, and bring pixels from 0 to 1 back with v2.ToDtype(torch.uint8, scale=True)"
        )
