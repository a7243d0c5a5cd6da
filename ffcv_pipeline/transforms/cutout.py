"""Cutout (DeVries and Taylor, 2017)."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..errors import PipelineError
from ..kernels.regions import erase
from ..pipeline import State, _arguments
from ..pipeline._builtin import SampleOperation, require_image
from ..pipeline._context import Context
from . import _fills

__all__ = ["Cutout"]


class Cutout(SampleOperation):
    """Paint a square of side `crop_size`, which lies wholly inside the image, with `fill`."""

    _kernel = erase
    _overwrites_input = True
    _works_in_place = True

    def __init__(self, crop_size: int, fill: ArrayLike = (0, 0, 0)) -> None:
        self.crop_size = _arguments.whole_number(self, "crop_size", crop_size)
        self.fill = _fills.checked(self, "fill", fill)

    def _declare(self, state: State) -> State:
        require_image(state, rgb=False)
        height, width, _ = state.shape
        if _arguments.whole_number(self, "crop_size", self.crop_size) > min(height, width):
            raise PipelineError(f"a square of {self.crop_size} does not fit in {height} x {width}. Lower crop_size")
        self._row = _fills.row(self, self.fill, width, state)
        return replace(state, jit_mode=True)

    def _draw(self, parameters: np.ndarray, context: Context) -> None:
        height, width, _ = self._input.shape
        parameters["top"] = context.draws.integers(0, height - self.crop_size + 1)
        parameters["left"] = context.draws.integers(0, width - self.crop_size + 1)
        parameters["height"] = parameters["width"] = self.crop_size

    def _constants(self) -> np.ndarray:
        return self._row
