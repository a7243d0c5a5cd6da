"""Cutout (DeVries and Taylor, 2017)."""

import numpy as np
from numpy.typing import ArrayLike

from ..errors import PipelineError
from ..format.column import Column
from ..kernels.augment.regions import erase
from ..pipeline import State, arguments, fills
from ..pipeline.context import Context
from ..pipeline.stage import Stage
from ..pipeline.state import require_image
from ..pipeline.steps import KernelStep, Step

__all__ = ["Cutout"]


class Cutout(Stage):
    """Paint a square of side `crop_size`, which lies wholly inside the image, with `fill`."""

    overwrites_input = True

    def __init__(self, crop_size: int, fill: ArrayLike = (0, 0, 0)) -> None:
        self.crop_size = arguments.whole_number(self, "crop_size", crop_size)
        self.fill = fills.checked(self, "fill", fill)

    def bind(self, state: State, column: Column) -> Step:
        require_image(state, rgb=False)
        (height, width, _), side = state.shape, arguments.whole_number(self, "crop_size", self.crop_size)
        if side > min(height, width):
            raise PipelineError(f"a square of {side} does not fit in {height} x {width}. Lower crop_size")

        def draw(parameters: np.ndarray, context: Context) -> None:
            parameters["top"] = context.draws.integers(0, height - side + 1)
            parameters["left"] = context.draws.integers(0, width - side + 1)
            parameters["height"] = parameters["width"] = side

        return KernelStep(state, erase, draw, fills.row(self, self.fill, width, state), works_in_place=True)
