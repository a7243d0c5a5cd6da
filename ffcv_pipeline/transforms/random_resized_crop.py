"""The random resized crop, for images that are already decoded."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..kernels.decode import resize_crop
from ..pipeline import State, _arguments, _crops
from ..pipeline._builtin import SampleOperation, require_image
from ..pipeline._context import Context

__all__ = ["RandomResizedCrop"]


class RandomResizedCrop(SampleOperation):
    """As RandomResizedCropRGBImageDecoder, to `size` x `size`. The decoder is faster, as it decodes only the crop."""

    _kernel = resize_crop
    _can_mirror = True

    def __init__(
        self, scale: Sequence[float], ratio: Sequence[float], size: int, *, interpolation: str = "area"
    ) -> None:
        self.scale, self.ratio, self.size, self.interpolation = scale, ratio, size, interpolation
        self._check()

    def _check(self) -> None:
        self._scale = _arguments.interval(self, "scale", self.scale)
        self._ratio = _arguments.interval(self, "ratio", self.ratio, above_zero=True)
        self._size = _arguments.size(self, "size", self.size)
        self._filter = _crops.interpolation_code(self, self.interpolation)

    def _declare(self, state: State) -> State:
        require_image(state)
        self._check()
        return replace(state, jit_mode=True, shape=(*self._size, 3))

    def _draw(self, parameters: np.ndarray, context: Context) -> None:
        heights, widths = (np.full(len(parameters), length) for length in self._input.shape[:2])
        crops = _crops.random_crops(context.draws, heights, widths, self._scale, self._ratio)
        parameters["top"], parameters["left"], parameters["height"], parameters["width"] = crops
        parameters["interpolation"] = self._filter
