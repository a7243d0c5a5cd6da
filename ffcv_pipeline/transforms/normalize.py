"""Normalisation."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..cuda import normalize
from ..errors import PipelineError
from ..format.column import Column
from ..kernels.augment.pixels import look_up
from ..pipeline import State, dtypes
from ..pipeline.arguments import refuse, refuse_unit_scale
from ..pipeline.context import Context
from ..pipeline.stage import Stage
from ..pipeline.state import is_tensor
from ..pipeline.steps import BatchStep, KernelStep, Step
from .callables.checks import refuse_unit_pixels

__all__ = ["NormalizeImage"]


class NormalizeImage(Stage):
    """`(x - mean) / std` for each channel of uint8 pixels, as a NumPy or torch `type`.

    `mean` and `std` are on the scale of 0 to 255. It may stand before ToTensor or anywhere after it.
    """

    def __init__(self, mean: ArrayLike, std: ArrayLike, type: Any) -> None:
        try:
            self.mean, self.std = np.broadcast_arrays(*(np.array(x, np.float64).ravel() for x in (mean, std)))
        except (TypeError, ValueError):
            raise refuse(self, "(mean, std)", (mean, std), "one number, or one a channel, for each") from None
        if not (self.mean.size and np.isfinite([self.mean, self.std]).all() and self.std.all()):
            raise refuse(self, "(mean, std)", (mean, std), "finite numbers, and no std of zero")
        self.dtype = dtypes.checked(self, "type", type)
        if not isinstance(type, torch.dtype) and np.dtype(type).name == "bfloat16":  # From ml_dtypes.
            self.dtype = torch.bfloat16

    def bind(self, state: State, column: Column) -> Step:
        if not state.is_guess and str(state.dtype).endswith("uint8"):
            refuse_unit_scale(self, "(mean, std)", (self.mean, self.std))
        return self._on_tensors(state) if is_tensor(state) else self._on_arrays(state)

    def _on_arrays(self, state: State) -> Step:
        dtype = dtypes.as_numpy(self.dtype)
        if np.dtype(state.dtype) != np.uint8:
            raise PipelineError(f"it works on uint8 pixels, but gets {np.dtype(state.dtype)}. Put it earlier")
        if not state.shape or 0 in state.shape or len(self.mean) not in (1, state.shape[-1]) or dtype.itemsize > 8:
            raise PipelineError(f"it cannot make {len(self.mean)} channels of {dtype} from shape {tuple(state.shape)}")
        tables = ((np.arange(256) - self.mean[:, None]) / self.std[:, None]).astype(dtype)
        return KernelStep(replace(state, dtype=dtype), look_up, constants=tables)

    def _on_tensors(self, state: State) -> Step:
        mean, std, dtype = tuple(self.mean), tuple(self.std), dtypes.as_torch(self.dtype)
        prefers_first = state.channels_first or state.is_guess
        if not state.is_guess:
            _channel_axis(state.shape, len(mean), prefers_first)

        unchecked = [mean]

        def apply(batch: torch.Tensor, context: Context) -> torch.Tensor:
            if unchecked:  # On a GPU, reading floating-point pixels waits, so only an epoch's first batch is read.
                refuse_unit_pixels(batch, unchecked.pop())
            return normalize(batch, mean, std, _channel_axis(tuple(batch.shape[1:]), len(mean), prefers_first), dtype)

        return BatchStep(replace(state, jit_mode=False, dtype=dtype), apply)


def _channel_axis(shape: tuple[int, ...], channels: int, prefers_first: bool) -> int:
    """In the batch, given one sample's shape."""
    for axis in (1, len(shape)) if prefers_first else (len(shape), 1):
        if shape and channels in (1, shape[axis - 1]):
            return axis
    raise PipelineError(f"it has {channels} channels, but gets shape {tuple(shape)}")
