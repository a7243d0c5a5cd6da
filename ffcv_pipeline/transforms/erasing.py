"""Random erasing (Zhong et al., 2020)."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..format.column import Column
from ..kernels.augment.regions import erase
from ..pipeline import State, arguments, fills
from ..pipeline.chains import choice_step
from ..pipeline.context import Context
from ..pipeline.draws import generator
from ..pipeline.stage import Stage
from ..pipeline.state import require_image
from ..pipeline.steps import KernelStep, Step

__all__ = ["RandomErasing"]

_TRIES = 10
_MOST_BOXES = 100
NOISE_PIXELS = 2**16


class RandomErasing(Stage):
    """With probability `p`, paint a random rectangle. It is the first of ten tries that fits; else there is none.

    Args:
        scale: The bounds of its share of the area.
        ratio: The bounds of its height over its width.
        value: A number, one for each channel, or "random": standard normal noise for floats, and uniform noise from 0
            to 255 for integers. "random_color" is one pixel of that noise for the whole rectangle.
        inplace: Has no effect.
        count: The number of rectangles, or its (low, high), as in timm. They share the area that `scale` gives.
    """

    count: int | Sequence[int] = 1

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: ArrayLike | str = 0.0,
        inplace: bool = False,
        *,
        count: int | Sequence[int] = 1,
    ) -> None:
        self.p = arguments.probability(self, "p", p)
        self.scale = arguments.interval(self, "scale", scale)
        if self.scale[1] > 1:
            raise arguments.refuse(self, "scale", scale, "(low, high) with 0 <= low <= high <= 1")
        self.ratio = arguments.interval(self, "ratio", ratio, above_zero=True)
        if isinstance(value, str) and value not in ("random", "random_color"):
            raise arguments.refuse(self, "value", value, 'a number, one for each channel, "random" or "random_color"')
        self.value = value if isinstance(value, str) else fills.checked(self, "value", value)
        self.inplace, self.count = inplace, count
        _counts(self)

    def bind(self, state: State, column: Column) -> Step:
        require_image(state, rgb=False)
        _, width, channels = state.shape
        if isinstance(self.value, str):
            return erasing_step(self, state, noise((NOISE_PIXELS + width) * channels, np.dtype(state.dtype)))
        return erasing_step(self, state, fills.row(self, self.value, width, state))


def _counts(stage: RandomErasing) -> range:
    bounds = arguments.numbers(stage.count)
    if (
        bounds.shape not in ((), (2,))
        or (bounds % 1).any()
        or not 1 <= bounds.flat[0] <= bounds.flat[-1] <= _MOST_BOXES
    ):
        raise arguments.refuse(stage, "count", stage.count, f"a whole number from 1 to {_MOST_BOXES}, or (low, high)")
    return range(int(bounds.flat[0]), int(bounds.flat[-1]) + 1)


def erasing_step(stage: RandomErasing, state: State, paint: np.ndarray) -> Step:
    """`paint` is a row of pixels at least as wide as the image, with its channels first if the image's are."""
    counts, p = _counts(stage), stage.p
    if counts[-1] == 1:
        return _box_step(stage, state, paint, p, 1)
    routes = [[], *([_box_step(stage, state, paint, 1, count)] * count for count in counts)]
    return choice_step(state, routes, lambda context: context.draws.chance(p) * context.draws.integers(1, len(routes)))


def _box_step(stage: RandomErasing, state: State, paint: np.ndarray, p: float, count: int) -> KernelStep:
    """One of `count` boxes."""
    planes, height, width = state.shape if state.channels_first else (0, *state.shape[:2])
    scale, ratio = np.divide(stage.scale, count), np.log(stage.ratio)
    is_flat = isinstance(stage.value, str) and stage.value == "random_color"

    def draw(parameters: np.ndarray, context: Context) -> None:
        draws = context.draws
        areas = height * width * draws.uniform(scale[0], scale[1], _TRIES)
        aspects = np.exp(draws.uniform(ratio[0], ratio[1], _TRIES))
        heights, widths = np.rint(np.sqrt(areas * aspects)), np.rint(np.sqrt(areas / aspects))
        fits = (heights < height) & (widths < width)
        first = np.arange(len(fits)), fits.argmax(axis=1)
        chosen = draws.chance(p) & fits[first]
        parameters["height"] = np.where(chosen, heights[first], 0)
        parameters["width"] = np.where(chosen, widths[first], 0)
        parameters["top"] = draws.integers(0, height - parameters["height"] + 1)
        parameters["left"] = draws.integers(0, width - parameters["width"] + 1)
        parameters["seed"], parameters["planes"], parameters["is_flat"] = draws.bits().view(np.int64), planes, is_flat

    return KernelStep(state, erase, draw, paint, works_in_place=True)


@functools.lru_cache(maxsize=4)
def noise(count: int, dtype: np.dtype) -> np.ndarray:
    """Copying each row from a random place in this is much faster than making new noise."""
    random = generator("erasing")
    return (random.standard_normal(count) if dtype.kind == "f" else random.randint(0, 256, count)).astype(dtype)
