"""Normalisation."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..cuda import normalize
from ..errors import PipelineError
from ..kernels.pixels import look_up
from ..pipeline import State
from ..pipeline._arguments import refuse, warn_of_unit_scale
from ..pipeline._builtin import SampleOperation, is_tensor
from ..pipeline._context import Context
from . import _dtypes

__all__ = ["NormalizeImage"]


class NormalizeImage(SampleOperation):
    """`(x - mean) / std` for each channel of uint8 pixels, as a NumPy or torch `type`.

    `mean` and `std` are on the scale of 0 to 255. It may stand before ToTensor or anywhere after it.
    """

    _kernel = look_up

    def __init__(self, mean: ArrayLike, std: ArrayLike, type: Any) -> None:
        try:
            self.mean, self.std = np.broadcast_arrays(*(np.array(x, np.float64).ravel() for x in (mean, std)))
        except (TypeError, ValueError):
            raise refuse(self, "(mean, std)", (mean, std), "one number, or one a channel, for each") from None
        if not (self.mean.size and np.isfinite([self.mean, self.std]).all() and self.std.all()):
            raise refuse(self, "(mean, std)", (mean, std), "finite numbers, and no std of zero")
        self.dtype = _dtypes.checked(self, "type", type)
        if not isinstance(type, torch.dtype) and np.dtype(type).name == "bfloat16":  # From ml_dtypes.
            self.dtype = torch.bfloat16

    def _declare(self, state: State) -> State:
        if not state._is_guess and str(state.dtype).endswith("uint8"):
            warn_of_unit_scale(self, "(mean, std)", (self.mean, self.std))
        if is_tensor(state):
            if not state._is_guess:
                self._channel_axis(state.shape, state._channels_first)
            return replace(state, jit_mode=False, dtype=_dtypes.as_torch(self.dtype))
        dtype = _dtypes.as_numpy(self.dtype)
        if np.dtype(state.dtype) != np.uint8:
            raise PipelineError(f"it works on uint8 pixels, but gets {np.dtype(state.dtype)}. Put it earlier")
        if not state.shape or 0 in state.shape or len(self.mean) not in (1, state.shape[-1]) or dtype.itemsize > 8:
            raise PipelineError(f"it cannot make {len(self.mean)} channels of {dtype} from shape {tuple(state.shape)}")
        self._tables = ((np.arange(256) - self.mean[:, None]) / self.std[:, None]).astype(dtype)
        return replace(state, jit_mode=True, dtype=dtype)

    def _channel_axis(self, shape: tuple[int, ...], prefer_first: bool) -> int:
        """In the batch, given one sample's shape."""
        for axis in (1, len(shape)) if prefer_first else (len(shape), 1):
            if shape and len(self.mean) in (1, shape[axis - 1]):
                return axis
        raise PipelineError(f"it has {len(self.mean)} channels, but gets shape {tuple(shape)}")

    def _constants(self) -> np.ndarray:
        return self._tables

    def _apply(self, batch: Any, context: Context) -> Any:
        if not isinstance(batch, torch.Tensor):
            return super()._apply(batch, context)
        prefer_first = not hasattr(self, "_input") or self._input._channels_first or self._input._is_guess
        axis = self._channel_axis(tuple(batch.shape[1:]), prefer_first)
        return normalize(batch, tuple(self.mean), tuple(self.std), axis, _dtypes.as_torch(self.dtype))
