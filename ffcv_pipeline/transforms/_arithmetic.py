"""Stages that compute new values from old ones, and that FFCV allows on arrays of any numeric type."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import PipelineError
from ..pipeline import State
from ..pipeline._builtin import SampleOperation, require_array
from ..pipeline._context import Context


class Arithmetic(SampleOperation):
    """The kernel covers the types that images usually have. NumPy does the others, a batch at a time."""

    @abstractmethod
    def _has_kernel(self, shape: tuple[int, ...], dtype: np.dtype) -> bool:
        """Given one sample's shape."""

    @abstractmethod
    def _with_numpy(self, batch: np.ndarray, context: Context) -> np.ndarray:
        """Makes the same draws as `_call`."""

    def _declare(self, state: State) -> State:
        require_array(state)
        if np.dtype(state.dtype).kind not in "iuf" or 0 in state.shape:
            raise PipelineError(f"it works on numbers, but gets {np.dtype(state.dtype)} of shape {tuple(state.shape)}")
        return replace(state, jit_mode=True)

    def _is_fusable(self) -> bool:
        return super()._is_fusable() and self._has_kernel(self._input.shape, np.dtype(self._input.dtype))

    def _apply(self, batch: Any, context: Context) -> Any:
        if self._has_kernel(batch.shape[1:], batch.dtype):
            return super()._apply(batch, context)
        return self._with_numpy(batch, context)
