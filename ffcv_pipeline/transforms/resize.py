"""Resizing images that are already decoded."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..format.column import Column
from ..kernels.augment.pixels import mirror
from ..kernels.decode import resize_crop
from ..pipeline import State, arguments, crops, geometry
from ..pipeline.context import Context
from ..pipeline.stage import Stage
from ..pipeline.state import require_image
from ..pipeline.steps import KernelStep, Step

__all__ = ["Resize"]

# From images' heights and widths, one of each or arrays, to those of the results.
Sizer = Callable[[Any, Any], tuple[Any, Any]]


class Resize(Stage):
    """Resize to `size`, which is (height, width), or one number for the shorter side.

    Straight after SimpleRGBImageDecoder, the decoder does it, along with a CenterCrop or RandomCrop that follows.

    Args:
        interpolation: As for RandomResizedCrop.
        max_size: With one number or None as `size`, the most that the longer side may be.
        antialias: Must be True, since every filter here is antialiased.
    """

    def __init__(
        self,
        size: int | Sequence[int] | None,
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool = True,
    ) -> None:
        if not antialias:
            raise arguments.refuse(self, "antialias", antialias, "True")
        self.size, self.interpolation, self.max_size = size, interpolation, max_size
        crops.interpolation_code(self, interpolation)
        self.sizer()

    def sizer(self) -> Sizer:
        """The function from heights and widths to those of the results, rounded as by torchvision."""
        size = None if self.size is None and self.max_size is not None else arguments.size(self, "size", self.size)
        if size and np.size(arguments.numbers(self.size)) == 2:
            if self.max_size is not None:
                raise arguments.refuse(self, "max_size", self.max_size, "None, since size has both sides")
            return lambda heights, widths: size
        least = size[0] + 1 if size else 1
        limit = None if self.max_size is None else arguments.whole_number(self, "max_size", self.max_size, least)

        def sizes(heights: Any, widths: Any) -> tuple[Any, Any]:
            short, long = np.minimum(heights, widths), np.maximum(heights, widths)
            if size:
                short, long = size[0], size[0] * long // short
            if limit:
                shrinks = (long > limit) | (size is None)
                short, long = (
                    np.where(shrinks, np.maximum(limit * short // long, 1), short),
                    np.where(shrinks, limit, long),
                )
            return np.where(widths <= heights, long, short), np.where(widths <= heights, short, long)

        return sizes

    def bind(self, state: State, column: Column) -> Step:
        require_image(state)
        whole, (height, width) = (0, 0, *state.shape[:2]), self.sizer()(*state.shape[:2])
        interpolation = crops.interpolation_code(self, self.interpolation)
        return resize_step(state, lambda context: whole, (int(height), int(width)), interpolation)


def resized_lengths(sizer: Sizer, heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """A row of (height, width) for each image."""
    lengths = np.empty((len(heights), 2), np.int64)
    lengths[:, 0], lengths[:, 1] = sizer(heights.astype(np.int64), widths.astype(np.int64))
    return lengths


def resize_step(
    state: State, choose: Callable[[Context], Sequence[Any]], size: tuple[int, int], interpolation: int
) -> Step:
    """Resizes the (top, left, height, width) that `choose` gives for each sample."""

    def draw(parameters: np.ndarray, context: Context) -> None:
        parameters["top"], parameters["left"], parameters["height"], parameters["width"] = choose(context)
        parameters["interpolation"] = crops.draw_interpolation(interpolation, context.draws)

    motion = geometry.Motion(lambda context: geometry.window(len(context.ids), choose(context), size), size)
    return KernelStep(replace(state, shape=(*size, 3)), resize_crop, draw, absorbs=(mirror,), motion=motion)
