"""Blurring."""

from collections.abc import Sequence

import numpy as np

from ..format.column import Column
from ..kernels.augment.blur import blur
from ..pipeline import State, arguments
from ..pipeline.context import Context
from ..pipeline.stage import Stage
from ..pipeline.state import require_image, require_uint8
from ..pipeline.steps import KernelStep, Step

__all__ = ["GaussianBlur"]

_LARGEST_KERNEL = 2**12 - 1


class GaussianBlur(Stage):
    """With probability `p`, blur with a standard deviation drawn uniformly from `sigma`, or equal to one number.

    Args:
        kernel_size: An odd number, or (width, height). Taps too small to change a pixel cost nothing.
    """

    def __init__(
        self, kernel_size: int | Sequence[int], sigma: float | Sequence[float] = (0.1, 2.0), p: float = 1.0
    ) -> None:
        self.kernel_size, self.sigma, self.p = kernel_size, sigma, arguments.probability(self, "p", p)
        self._check()

    def _check(self) -> tuple[np.ndarray, np.ndarray]:
        """The radii, across and down, and the bounds of sigma."""
        sizes, sigmas = arguments.numbers(self.kernel_size), arguments.numbers(self.sigma)
        if sizes.shape not in ((), (1,), (2,)) or ((sizes < 1) | (sizes > _LARGEST_KERNEL) | (sizes % 2 != 1)).any():
            wanted = f"an odd number from 1 to {_LARGEST_KERNEL}, or two for width and height"
            raise arguments.refuse(self, "kernel_size", self.kernel_size, wanted)
        if sigmas.shape not in ((), (1,), (2,)) or not 0 < sigmas.flat[0] <= sigmas.flat[-1]:
            raise arguments.refuse(self, "sigma", self.sigma, "a number above 0, or (low, high) with 0 < low <= high")
        return np.resize(sizes, 2).astype(np.int64) // 2, np.resize(sigmas, 2).astype(np.float64)

    def bind(self, state: State, column: Column) -> Step:
        require_image(state, rgb=False)
        require_uint8(state)
        (radii, sigmas), p = self._check(), self.p

        def draw(parameters: np.ndarray, context: Context) -> None:
            parameters["sigma"] = context.draws.chance(p) * context.draws.uniform(sigmas[0], sigmas[1])
            parameters["radius_across"], parameters["radius_down"] = radii

        return KernelStep(state, blur, draw)
