"""Random changes of colour."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ..errors import PipelineError
from ..kernels import colour
from ..pipeline import State, _arguments
from ..pipeline._builtin import SampleOperation
from ..pipeline._context import Context
from ..pipeline._program import Call
from . import _operations
from ._arithmetic import Arithmetic

__all__ = [
    "ColorJitter",
    "RandomBrightness",
    "RandomContrast",
    "RandomGrayscale",
    "RandomSaturation",
    "RandomSolarize",
]

_LUMA = np.array([0.2989, 0.587, 0.114])
_Strength = float | Sequence[float] | None


class _RandomFactor(Arithmetic):
    _kernel = colour.adjust_colours
    _overwrites_input = True
    _operation: ClassVar[int]

    def __init__(self, magnitude: float, p: float = 0.5) -> None:
        self.magnitude = _arguments.number(self, "magnitude", magnitude)
        self.p = _arguments.probability(self, "p", p)

    def _has_kernel(self, shape: tuple[int, ...], dtype: np.dtype) -> bool:
        return dtype == np.uint8 and len(shape) == 3 and shape[2] == 3

    def _declare(self, state: State) -> State:
        after = super()._declare(state)
        if self._operation != colour.BRIGHTNESS and (len(state.shape) != 3 or state.shape[2] == 2):
            raise PipelineError(f"it works on grey or RGB images, channels last, but gets shape {tuple(state.shape)}")
        return after

    def _choose(self, context: Context) -> tuple[np.ndarray, np.ndarray]:
        return context.draws.chance(self.p), context.draws.uniform(max(0, 1 - self.magnitude), 1 + self.magnitude)

    def _call(self, context: Context, batch: np.ndarray | None) -> Call:
        chosen, factors = self._choose(context)
        operations = np.where(chosen, self._operation, colour.IDENTITY)
        return _operations.call(self._kernel, operations[:, None], factors[:, None])

    def _with_numpy(self, batch: np.ndarray, context: Context) -> np.ndarray:
        images, (chosen, factors) = batch.copy(), self._choose(context)
        for slot in np.flatnonzero(chosen):
            image, factor = batch[slot], factors[slot]
            images[slot] = np.clip(image * factor + self._neutral(image) * (1 - factor), 0, 255)
        return images

    def _neutral(self, image: np.ndarray) -> Any:
        """What a factor of 0 gives."""
        if self._operation == colour.BRIGHTNESS:
            return 0
        grey = image if image.shape[2] == 1 else (image[..., :3] @ _LUMA)[..., None].astype(image.dtype)
        return grey.mean(dtype=np.float64) if self._operation == colour.CONTRAST else grey


class RandomBrightness(_RandomFactor):
    """With probability `p`, scale brightness by a factor from max(0, 1 - magnitude) to 1 + magnitude."""

    _operation = colour.BRIGHTNESS


class RandomContrast(_RandomFactor):
    """With probability `p`, scale contrast by a factor from max(0, 1 - magnitude) to 1 + magnitude."""

    _operation = colour.CONTRAST


class RandomSaturation(_RandomFactor):
    """With probability `p`, scale saturation by a factor from max(0, 1 - magnitude) to 1 + magnitude."""

    _operation = colour.SATURATION


class ColorJitter(SampleOperation):
    """With probability `p`, change brightness, contrast, saturation and hue, in random order.

    Args:
        brightness, contrast, saturation: The factor's (low, high), or a number x for (max(0, 1 - x), 1 + x).
        hue: The shift's (low, high) in turns of the colour wheel, within -0.5 to 0.5, or a number x for (-x, x).
    """

    _kernel = colour.adjust_colours

    def __init__(
        self,
        brightness: _Strength = None,
        contrast: _Strength = None,
        saturation: _Strength = None,
        hue: _Strength = None,
        p: float = 1.0,
    ) -> None:
        self.brightness = self._range("brightness", brightness)
        self.contrast = self._range("contrast", contrast)
        self.saturation = self._range("saturation", saturation)
        self.hue = self._range("hue", hue)
        self.p = _arguments.probability(self, "p", p)

    def _range(self, name: str, given: Any) -> tuple[float, float] | None:
        """None if it changes nothing."""
        neutral, least, most = (0, -0.5, 0.5) if name == "hue" else (1, 0, math.inf)
        bounds = _arguments._numbers(0 if given is None else given).astype(np.float64)
        if not bounds.ndim:
            bounds = np.array([max(neutral - bounds, least), neutral + bounds])
        if bounds.shape != (2,) or not least <= bounds[0] <= bounds[1] <= most:
            limits = "from 0 to 0.5" if name == "hue" else "of at least 0"
            order = "-0.5 <= low <= high <= 0.5" if name == "hue" else "0 <= low <= high"
            raise _arguments.refuse(self, name, given, f"a number {limits}, or (low, high) with {order}")
        return None if (bounds == neutral).all() else (float(bounds[0]), float(bounds[1]))

    def _declare(self, state: State) -> State:
        ranges = [self._range(name, getattr(self, name)) for name in ("brightness", "contrast", "saturation", "hue")]
        operations = (colour.BRIGHTNESS, colour.CONTRAST, colour.SATURATION, colour.HUE)
        self._operations = np.where([bounds is not None for bounds in ranges], operations, colour.IDENTITY)
        self._lows, self._highs = np.array([bounds or (0, 0) for bounds in ranges]).T
        return super()._declare(state)

    def _call(self, context: Context, batch: np.ndarray | None) -> Call:
        draws, count = context.draws, len(self._operations)
        chosen, amounts = draws.chance(self.p), draws.uniform(self._lows, self._highs, count)
        order = draws.bits(count).argsort(axis=1)
        operations = np.where(chosen[:, None], self._operations[order], colour.IDENTITY)
        return _operations.call(self._kernel, operations, np.take_along_axis(amounts, order, axis=1))


class RandomGrayscale(SampleOperation):
    """With probability `p`, set all three channels to the pixel's luma."""

    _kernel = colour.adjust_colours

    def __init__(self, p: float = 0.1) -> None:
        self.p = _arguments.probability(self, "p", p)

    def _call(self, context: Context, batch: np.ndarray | None) -> Call:
        operations = np.where(context.draws.chance(self.p), colour.SATURATION, colour.IDENTITY)
        return _operations.call(self._kernel, operations[:, None], 0.0)


class RandomSolarize(SampleOperation):
    """With probability `p`, invert the values of at least `threshold`, which is on the scale of 0 to 255."""

    _kernel = colour.adjust_colours

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        self.threshold = _arguments.number(self, "threshold", threshold, 0, 255)
        _arguments.warn_of_unit_scale(self, "threshold", self.threshold)
        self.p = _arguments.probability(self, "p", p)

    def _call(self, context: Context, batch: np.ndarray | None) -> Call:
        operations = np.where(context.draws.chance(self.p), colour.SOLARIZE, colour.IDENTITY)
        return _operations.call(self._kernel, operations[:, None], self.threshold)
