"""Cropping without resizing."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..errors import PipelineError
from ..format.column import Column
from ..kernels.augment import regions
from ..pipeline import Draws, State, arguments, fills, geometry
from ..pipeline.context import Context
from ..pipeline.crops import RandomWindow
from ..pipeline.stage import Stage
from ..pipeline.state import require_image
from ..pipeline.steps import KernelStep, Step

__all__ = ["CenterCrop", "RandomCrop"]

_PADDING_MODES = {
    "constant": regions.CONSTANT,
    "edge": regions.EDGE,
    "reflect": regions.REFLECT,
    "symmetric": regions.SYMMETRIC,
}


class CenterCrop(Stage):
    """Cut `size`, which is (height, width) or one number, from the middle. A smaller image is padded with `fill`."""

    def __init__(self, size: int | Sequence[int], *, fill: ArrayLike | None = 0) -> None:
        self.size, self.fill = arguments.size(self, "size", size), fills.checked(self, "fill", fill)

    def bind(self, state: State, column: Column) -> Step:
        require_image(state, rgb=False)
        size = arguments.size(self, "size", self.size)
        output, corner = replace(state, shape=(*size, state.shape[2])), centre_corners(state.shape[:2], size)
        fill = fills.row(self, self.fill, size[1], state)
        return crop_step(state, output, lambda draws: corner, regions.CONSTANT, fill)


def centre_corners(lengths: ArrayLike, size: tuple[int, int]) -> np.ndarray:
    """The (top, left) for each (height, width). As in torchvision, a half goes to the even side, unless it pads."""
    halves = np.subtract(lengths, size) / 2
    return np.where(halves < 0, np.trunc(halves), np.rint(halves)).astype(np.int64)


class RandomCrop(Stage):
    """Pad each image, and cut `size`, which is (height, width) or one number, from a random place.

    Args:
        padding: One number, (left and right, top and bottom), or (left, top, right, bottom).
        pad_if_needed: Pad both ends of an axis that is shorter than the crop by the difference.
        fill: The padding's colour, if `padding_mode` is "constant".
        padding_mode: Or "edge", "reflect" (about the outermost pixel) or "symmetric" (repeating it).
    """

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: ArrayLike | None = 0,
        padding_mode: str = "constant",
    ) -> None:
        self.size, self.padding, self.pad_if_needed, self.padding_mode = size, padding, pad_if_needed, padding_mode
        self.fill = fills.checked(self, "fill", fill)
        _size_and_padding(self)

    def bind(self, state: State, column: Column) -> Step:
        require_image(state, rgb=False)
        window = random_window(self, state)
        if window.missing(state.shape[:2]).any() and not self.pad_if_needed:
            raise PipelineError(window.describe_misfit(state.shape[:2]))
        output = replace(state, shape=(*window.size, state.shape[2]))
        return crop_step(
            state, output, lambda draws: window.corners(draws, state.shape[:2]), window.padding_mode, window.fill
        )


def random_window(crop: RandomCrop, state: State) -> RandomWindow:
    """For images of any size that have the channels and the type of `state`."""
    size, before, after = _size_and_padding(crop)
    fill = fills.row(crop, crop.fill, size[1], state)
    return RandomWindow((int(size[0]), int(size[1])), before, after, _PADDING_MODES[crop.padding_mode], fill)


def crop_step(
    state: State, output: State, corners: Callable[[Draws], np.ndarray], padding_mode: int, fill: np.ndarray
) -> Step:
    """Cuts windows at the (top, left) that `corners` draws for each sample. They may reach outside the image."""
    (height, width, _), size = state.shape, (output.shape[0], output.shape[1])

    def draw(parameters: np.ndarray, context: Context) -> None:
        parameters["top"], parameters["left"] = corners(context.draws).T
        parameters["padding_mode"] = padding_mode

    def maps(context: Context) -> np.ndarray:
        corner, count = tuple(corners(context.draws).T), len(context.ids)
        whole = (0, 0, height, width)
        return geometry.window(count, whole, size, resized=(height, width), corner=corner, padding_mode=padding_mode)

    motion = geometry.Motion(maps, size, padding_mode != regions.CONSTANT)
    return KernelStep(output, regions.cut_window, draw, fill, motion=motion)


def _size_and_padding(crop: RandomCrop) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The size, the padding before and the padding after, each as (down, across)."""
    size = np.array(arguments.size(crop, "size", crop.size))
    padding = arguments.numbers(0 if crop.padding is None else crop.padding)
    if padding.shape not in ((), (1,), (2,), (4,)) or ((padding < 0) | (padding > 2**31) | (padding % 1 > 0)).any():
        raise arguments.refuse(crop, "padding", crop.padding, "one, two or four whole numbers of at least 0")
    if not isinstance(crop.padding_mode, str) or crop.padding_mode not in _PADDING_MODES:
        raise arguments.refuse(crop, "padding_mode", crop.padding_mode, f"one of {', '.join(_PADDING_MODES)}")
    left, top, right, bottom = np.resize(padding, 4).astype(np.int64)
    return size, np.array([top, left]), np.array([bottom, right])
