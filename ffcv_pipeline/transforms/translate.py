"""Shifts."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..kernels.regions import CONSTANT, cut_window
from ..pipeline import State, _arguments
from ..pipeline._builtin import SampleOperation, require_image
from ..pipeline._context import Context
from . import _fills

__all__ = ["RandomTranslate"]


class RandomTranslate(SampleOperation):
    """Shift each image by up to `padding` pixels along each axis, and paint the gap with `fill`."""

    _kernel = cut_window
    _overwrites_input = True

    def __init__(self, padding: int, fill: ArrayLike = (0, 0, 0)) -> None:
        self.padding = _arguments.whole_number(self, "padding", padding, 0, 2**31)
        self.fill = _fills.checked(self, "fill", fill)

    def _declare(self, state: State) -> State:
        require_image(state, rgb=False)
        self._row = _fills.row(self, self.fill, state.shape[1], state)
        return replace(state, jit_mode=True)

    def _draw(self, parameters: np.ndarray, context: Context) -> None:
        parameters["top"], parameters["left"] = context.draws.integers(-self.padding, self.padding + 1, 2).T
        parameters["padding_mode"] = CONSTANT

    def _constants(self) -> np.ndarray:
        return self._row
