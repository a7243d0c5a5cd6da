"""Planting a pattern in chosen samples, for research on backdoors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..errors import PipelineError
from ..kernels.blend import overlay
from ..pipeline import State, _arguments
from ..pipeline._builtin import require_image
from ..pipeline._context import Context
from . import _chosen
from ._arithmetic import Arithmetic

__all__ = ["Poison"]


class Poison(Arithmetic):
    """`(1 - alpha) * image + alpha * mask`, held within `clamp`, for the samples with these indices in the file.

    Args:
        mask: Height x width x channels, or anything that broadcasts to that.
        alpha: Height x width, or one number.
    """

    _kernel = overlay
    _overwrites_input = True

    def __init__(
        self, mask: ArrayLike, alpha: ArrayLike, indices: ArrayLike, clamp: Sequence[float] = (0, 255)
    ) -> None:
        self.mask, self.alpha = _arguments._numbers(mask), _arguments._numbers(alpha)
        self.indices, self.clamp = _chosen.checked(self, indices), clamp
        if not self.mask.size or self.mask.ndim > 3:
            raise _arguments.refuse(self, "mask", mask, "finite numbers, as height x width x channels")
        if not self.alpha.size or self.alpha.ndim not in (0, 2):
            raise _arguments.refuse(self, "alpha", alpha, "a finite number, or such numbers as height x width")
        try:
            low, high = map(float, clamp)
        except (TypeError, ValueError):
            low = high = np.nan
        if not low <= high:
            raise _arguments.refuse(self, "clamp", clamp, "(low, high) with low <= high")

    def _has_kernel(self, shape: tuple[int, ...], dtype: np.dtype) -> bool:
        return dtype == np.uint8

    def _declare(self, state: State) -> State:
        require_image(state, rgb=False)
        self._pattern = self._factors_and_terms(state.shape)
        return super()._declare(state)

    def _factors_and_terms(self, shape: tuple[int, ...]) -> np.ndarray:
        alpha, pattern = np.asarray(self.alpha, np.float64)[..., None], np.empty((2, *shape))
        try:
            pattern[0], pattern[1] = 1 - alpha, alpha * self.mask
        except ValueError:
            raise PipelineError(
                f"its mask of shape {np.shape(self.mask)} and alpha of shape {np.shape(self.alpha)} do not fit images "
                f"of shape {tuple(shape)}"
            ) from None
        return pattern

    def _draw(self, parameters: np.ndarray, context: Context) -> None:
        parameters["chosen"] = _chosen.among(context.ids, self.indices)
        parameters["low"], parameters["high"] = np.clip(self.clamp, 0, 255)

    def _constants(self) -> np.ndarray:
        return self._pattern

    def _with_numpy(self, batch: np.ndarray, context: Context) -> np.ndarray:
        images, chosen = batch.copy(), _chosen.among(context.ids, self.indices)
        factors, terms = self._factors_and_terms(batch.shape[1:])
        values = np.clip(batch[chosen] * factors + terms, self.clamp[0], self.clamp[1])
        images[chosen] = values if batch.dtype.kind == "f" else values.round(6)  # 99.999... must not become 99.
        return images
