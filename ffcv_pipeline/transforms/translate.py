"""Shifts."""

from numpy.typing import ArrayLike

from ..format.column import Column
from ..kernels.augment.regions import CONSTANT
from ..pipeline import State, arguments, fills
from ..pipeline.stage import Stage
from ..pipeline.state import require_image
from ..pipeline.steps import Step
from .crop import crop_step

__all__ = ["RandomTranslate"]


class RandomTranslate(Stage):
    """Shift each image by up to `padding` pixels along each axis, and paint the gap with `fill`."""

    overwrites_input = True

    def __init__(self, padding: int, fill: ArrayLike = (0, 0, 0)) -> None:
        self.padding = arguments.whole_number(self, "padding", padding, 0, 2**31)
        self.fill = fills.checked(self, "fill", fill)

    def bind(self, state: State, column: Column) -> Step:
        require_image(state, rgb=False)
        padding, fill = self.padding, fills.row(self, self.fill, state.shape[1], state)
        return crop_step(state, state, lambda draws: draws.integers(-padding, padding + 1, 2), CONSTANT, fill)
