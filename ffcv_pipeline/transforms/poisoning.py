"""Planting a pattern in chosen samples, for research on backdoors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..errors import PipelineError
from ..format.column import Column
from ..kernels.augment.blend import overlay
from ..pipeline import State, arguments
from ..pipeline.context import Context
from ..pipeline.stage import Stage
from ..pipeline.state import require_image, require_numbers
from ..pipeline.steps import BatchStep, KernelStep, Step
from .replace_label import is_among, sorted_indices

__all__ = ["Poison"]


class Poison(Stage):
    """`(1 - alpha) * image + alpha * mask`, held within `clamp`, for the samples with these `indices` in the file.

    Args:
        mask: Height x width x channels, or anything that broadcasts to that.
        alpha: Height x width, or one number.
    """

    overwrites_input = True

    def __init__(
        self, mask: ArrayLike, alpha: ArrayLike, indices: ArrayLike, clamp: Sequence[float] = (0, 255)
    ) -> None:
        self.mask, self.alpha = arguments.numbers(mask), arguments.numbers(alpha)
        self.indices, self.clamp = sorted_indices(self, indices), clamp
        if not self.mask.size or self.mask.ndim > 3:
            raise arguments.refuse(self, "mask", mask, "finite numbers, as height x width x channels")
        if not self.alpha.size or self.alpha.ndim not in (0, 2):
            raise arguments.refuse(self, "alpha", alpha, "a finite number, or such numbers as height x width")
        try:
            low, high = map(float, clamp)
        except (TypeError, ValueError):
            low = high = np.nan
        if not low <= high:
            raise arguments.refuse(self, "clamp", clamp, "(low, high) with low <= high")

    def bind(self, state: State, column: Column) -> Step:
        require_image(state, rgb=False)
        require_numbers(state)
        pattern, indices, (low, high) = self._factors_and_terms(state.shape), np.array(self.indices), self.clamp

        def draw(parameters: np.ndarray, context: Context) -> None:
            parameters["chosen"] = is_among(context.ids, indices)
            parameters["low"], parameters["high"] = np.clip((low, high), 0, 255)

        def with_numpy(batch: np.ndarray, context: Context) -> np.ndarray:
            images, chosen = batch.copy(), is_among(context.ids, indices)
            values = np.clip(batch[chosen] * pattern[0] + pattern[1], low, high)
            images[chosen] = values if batch.dtype.kind == "f" else values.round(6)  # 99.999... must not become 99.
            return images

        if np.dtype(state.dtype) == np.uint8:
            return KernelStep(state, overlay, draw, pattern)
        return BatchStep(replace(state, jit_mode=True), with_numpy)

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
