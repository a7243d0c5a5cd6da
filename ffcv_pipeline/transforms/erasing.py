"""Random erasing (Zhong et al., 2020)."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..format.column import Column
from ..kernels.augment.regions import erase
from ..pipeline import State, arguments, fills
from ..pipeline.context import Context
from ..pipeline.draws import generator
from ..pipeline.stage import Stage
from ..pipeline.state import require_image
from ..pipeline.steps import KernelStep, Step

__all__ = ["RandomErasing"]

_TRIES = 10
_NOISE_PIXELS = 2**16


class RandomErasing(Stage):
    """With probability `p`, paint a random rectangle. It is the first of ten tries that fits; else there is none.

    Args:
        scale: The bounds of its share of the area.
        ratio: The bounds of its height over its width.
        value: A number, one for each channel, or "random": standard normal noise for floats, and uniform noise from 0
            to 255 for integers.
        inplace: Has no effect.
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: ArrayLike | str = 0.0,
        inplace: bool = False,
    ) -> None:
        self.p = arguments.probability(self, "p", p)
        self.scale = arguments.interval(self, "scale", scale)
        if self.scale[1] > 1:
            raise arguments.refuse(self, "scale", scale, "(low, high) with 0 <= low <= high <= 1")
        self.ratio = arguments.interval(self, "ratio", ratio, above_zero=True)
        if isinstance(value, str) and value != "random":
            raise arguments.refuse(self, "value", value, 'a number, one for each channel, or "random"')
        self.value = value if isinstance(value, str) else fills.checked(self, "value", value)
        self.inplace = inplace

    def bind(self, state: State, column: Column) -> Step:
        require_image(state, rgb=False)
        (height, width, channels), p, scale, ratio = state.shape, self.p, tuple(self.scale), np.log(self.ratio)
        if isinstance(self.value, str):
            row = _noise((_NOISE_PIXELS + width) * channels, np.dtype(state.dtype))
        else:
            row = fills.row(self, self.value, width, state)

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
            parameters["seed"] = draws.bits().view(np.int64)

        return KernelStep(state, erase, draw, row, works_in_place=True)


@functools.lru_cache(maxsize=4)
def _noise(count: int, dtype: np.dtype) -> np.ndarray:
    """Copying each row from a random place in this is much faster than making new noise."""
    random = generator("erasing")
    return (random.standard_normal(count) if dtype.kind == "f" else random.randint(0, 256, count)).astype(dtype)
