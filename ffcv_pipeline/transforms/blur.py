"""Blurring."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import PipelineError
from ..kernels.blur import blur
from ..pipeline import State, _arguments
from ..pipeline._builtin import SampleOperation, require_image
from ..pipeline._context import Context

__all__ = ["GaussianBlur"]

_LARGEST_KERNEL = 2**12 - 1


class GaussianBlur(SampleOperation):
    """With probability `p`, blur with a standard deviation drawn uniformly from `sigma`, or equal to one number.

    Args:
        kernel_size: An odd number, or (width, height). Taps too small to change a pixel cost nothing.
    """

    _kernel = blur

    def __init__(
        self, kernel_size: int | Sequence[int], sigma: float | Sequence[float] = (0.1, 2.0), p: float = 1.0
    ) -> None:
        self.kernel_size, self.sigma, self.p = kernel_size, sigma, _arguments.probability(self, "p", p)
        self._check()

    def _check(self) -> None:
        sizes, sigmas = _arguments._numbers(self.kernel_size), _arguments._numbers(self.sigma)
        if sizes.shape not in ((), (1,), (2,)) or ((sizes < 1) | (sizes > _LARGEST_KERNEL) | (sizes % 2 != 1)).any():
            wanted = f"an odd number from 1 to {_LARGEST_KERNEL}, or two for width and height"
            raise _arguments.refuse(self, "kernel_size", self.kernel_size, wanted)
        if sigmas.shape not in ((), (1,), (2,)) or not 0 < sigmas.flat[0] <= sigmas.flat[-1]:
            raise _arguments.refuse(self, "sigma", self.sigma, "a number above 0, or (low, high) with 0 < low <= high")
        self._radii, self._sigmas = np.resize(sizes, 2).astype(np.int64) // 2, np.resize(sigmas, 2).astype(np.float64)

    def _declare(self, state: State) -> State:
        require_image(state, rgb=False)
        if np.dtype(state.dtype) != np.uint8:
            raise PipelineError(
                f"it works on uint8 pixels, but gets {np.dtype(state.dtype)}. Put it before NormalizeImage or Convert"
            )
        self._check()
        return replace(state, jit_mode=True)

    def _draw(self, parameters: np.ndarray, context: Context) -> None:
        parameters["sigma"] = context.draws.chance(self.p) * context.draws.uniform(self._sigmas[0], self._sigmas[1])
        parameters["radius_across"], parameters["radius_down"] = self._radii
