"""Random changes of colour."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ..errors import PipelineError
from ..format.column import Column
from ..kernels.augment import colour
from ..pipeline import State, arguments
from ..pipeline.context import Context
from ..pipeline.stage import Stage
from ..pipeline.state import require_image, require_numbers
from ..pipeline.steps import BatchStep, KernelStep, Step

__all__ = [
    "ColorJitter",
    "Grayscale",
    "RandomBrightness",
    "RandomContrast",
    "RandomGrayscale",
    "RandomSaturation",
    "RandomSolarize",
]

_LUMA = np.array([0.2989, 0.587, 0.114])
_Strength = float | Sequence[float] | None


class _RandomFactor(Stage):
    overwrites_input = True
    _operation: ClassVar[int]

    def __init__(self, magnitude: float, p: float = 0.5) -> None:
        self.magnitude = arguments.number(self, "magnitude", magnitude)
        self.p = arguments.probability(self, "p", p)

    def bind(self, state: State, column: Column) -> Step:
        require_numbers(state)
        if self._operation != colour.BRIGHTNESS and (len(state.shape) != 3 or state.shape[2] == 2):
            raise PipelineError(f"it works on grey or RGB images, channels last, but gets shape {tuple(state.shape)}")
        p, magnitude = self.p, self.magnitude

        def choose(context: Context) -> tuple[np.ndarray, np.ndarray]:
            return context.draws.chance(p), context.draws.uniform(max(0, 1 - magnitude), 1 + magnitude)

        def draw(parameters: np.ndarray, context: Context) -> np.ndarray:
            chosen, factors = choose(context)
            operations = np.where(chosen, self._operation, colour.IDENTITY)
            return pack_operations(parameters, operations[:, None], factors[:, None])

        def with_numpy(batch: np.ndarray, context: Context) -> np.ndarray:
            images, (chosen, factors) = batch.copy(), choose(context)
            for slot in np.flatnonzero(chosen):
                image, factor = batch[slot], factors[slot]
                images[slot] = np.clip(image * factor + self._neutral(image) * (1 - factor), 0, 255)
            return images

        if np.dtype(state.dtype) == np.uint8 and len(state.shape) == 3 and state.shape[2] == 3:
            return KernelStep(state, colour.adjust_colours, draw)
        return BatchStep(replace(state, jit_mode=True), with_numpy)

    def _neutral(self, image: np.ndarray) -> Any:
        """What a factor of 0 gives."""
        if self._operation == colour.BRIGHTNESS:
            return 0
        grey = image if image.shape[2] == 1 else (image[..., :3] @ _LUMA)[..., None].astype(image.dtype)
        return grey.mean(dtype=np.float64) if self._operation == colour.CONTRAST else grey


class RandomBrightness(_RandomFactor):
    """With probability `p`, scale brightness by a factor from max(0, 1 - magnitude) to 1 + `magnitude`."""

    _operation = colour.BRIGHTNESS


class RandomContrast(_RandomFactor):
    """With probability `p`, scale contrast by a factor from max(0, 1 - magnitude) to 1 + `magnitude`."""

    _operation = colour.CONTRAST


class RandomSaturation(_RandomFactor):
    """With probability `p`, scale saturation by a factor from max(0, 1 - magnitude) to 1 + `magnitude`."""

    _operation = colour.SATURATION


class ColorJitter(Stage):
    """With probability `p`, change brightness, contrast, saturation and hue, in random order.

    Args:
        brightness, contrast, saturation: The factor's (low, high), or a number x for (max(0, 1 - x), 1 + x).
        hue: The shift's (low, high) in turns of the colour wheel, within -0.5 to 0.5, or a number x for (-x, x).
    """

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
        self.p = arguments.probability(self, "p", p)

    def _range(self, name: str, given: Any) -> tuple[float, float] | None:
        """None if it changes nothing."""
        neutral, least, most = (0, -0.5, 0.5) if name == "hue" else (1, 0, math.inf)
        bounds = arguments.numbers(0 if given is None else given).astype(np.float64)
        if not bounds.ndim:
            bounds = np.array([max(neutral - bounds, least), neutral + bounds])
        if bounds.shape != (2,) or not least <= bounds[0] <= bounds[1] <= most:
            limits = "from 0 to 0.5" if name == "hue" else "of at least 0"
            order = "-0.5 <= low <= high <= 0.5" if name == "hue" else "0 <= low <= high"
            raise arguments.refuse(self, name, given, f"a number {limits}, or (low, high) with {order}")
        return None if (bounds == neutral).all() else (float(bounds[0]), float(bounds[1]))

    def bind(self, state: State, column: Column) -> Step:
        require_image(state)
        ranges = [self._range(name, getattr(self, name)) for name in ("brightness", "contrast", "saturation", "hue")]
        every = (colour.BRIGHTNESS, colour.CONTRAST, colour.SATURATION, colour.HUE)
        wanted = np.where([bounds is not None for bounds in ranges], every, colour.IDENTITY)
        (lows, highs), p = np.array([bounds or (0, 0) for bounds in ranges]).T, self.p

        def draw(parameters: np.ndarray, context: Context) -> np.ndarray:
            draws = context.draws
            chosen, amounts = draws.chance(p), draws.uniform(lows, highs, len(every))
            order = draws.bits(len(every)).argsort(axis=1)
            operations = np.where(chosen[:, None], wanted[order], colour.IDENTITY)
            return pack_operations(parameters, operations, np.take_along_axis(amounts, order, axis=1))

        return KernelStep(state, colour.adjust_colours, draw)


class Grayscale(Stage):
    """Each pixel's luma, in `num_output_channels`, which is 1 or 3."""

    def __init__(self, num_output_channels: int = 1) -> None:
        self.num_output_channels = num_output_channels
        self._check()

    def _check(self) -> int:
        if self.num_output_channels not in (1, 3):
            raise arguments.refuse(self, "num_output_channels", self.num_output_channels, "1 or 3")
        return int(self.num_output_channels)

    def bind(self, state: State, column: Column) -> Step:
        require_image(state)
        return KernelStep(replace(state, shape=(*state.shape[:2], self._check())), colour.to_grey)


class RandomGrayscale(Stage):
    """With probability `p`, set all three channels to the pixel's luma."""

    def __init__(self, p: float = 0.1) -> None:
        self.p = arguments.probability(self, "p", p)

    def bind(self, state: State, column: Column) -> Step:
        return _with_probability(state, self.p, colour.SATURATION, 0.0)


class RandomSolarize(Stage):
    """With probability `p`, invert the values of at least `threshold`, which is on the scale of 0 to 255."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        self.threshold = arguments.number(self, "threshold", threshold, 0, 255)
        arguments.refuse_unit_scale(self, "threshold", self.threshold)
        self.p = arguments.probability(self, "p", p)

    def bind(self, state: State, column: Column) -> Step:
        return _with_probability(state, self.p, colour.SOLARIZE, self.threshold)


def _with_probability(state: State, probability: float, operation: int, amount: float) -> Step:
    require_image(state)

    def draw(parameters: np.ndarray, context: Context) -> np.ndarray:
        operations = np.where(context.draws.chance(probability), operation, colour.IDENTITY)
        return pack_operations(parameters, operations[:, None], amount)

    return KernelStep(state, colour.adjust_colours, draw)


def pack_operations(parameters: np.ndarray, operations: np.ndarray, amounts: np.ndarray | float) -> np.ndarray:
    """Returns the constants, laid out as `kernels.colour.OPERATIONS`. `operations` has a row for each sample."""
    pairs = np.empty((*operations.shape, 2))
    pairs[..., 0], pairs[..., 1] = operations, amounts
    parameters["first"], parameters["count"] = np.arange(len(pairs)) * pairs.shape[1], pairs.shape[1]
    return pairs
