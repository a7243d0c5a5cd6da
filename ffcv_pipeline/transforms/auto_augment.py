"""RandAugment (Cubuk et al., 2020) and TrivialAugment (Müller and Hutter, 2021), with torchvision's ranges."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..format.column import Column
from ..kernels.augment import colour, policy
from ..pipeline import State, arguments, fills, geometry
from ..pipeline.context import Context
from ..pipeline.draws import Draws
from ..pipeline.stage import Stage
from ..pipeline.state import require_image
from ..pipeline.steps import KernelStep, Step
from .color_jitter import pack_operations

__all__ = ["RandAugment", "TrivialAugmentWide"]

# Pillow's numbers for these filters are accepted too, as in torchvision.
_IS_BILINEAR = {"nearest": False, "bilinear": True, 0: False, 2: True}
_MOST_BINS = 2**16


class _Limits(NamedTuple):
    """How far the strongest magnitude goes."""

    shear: float
    shift_across: float
    shift_down: float
    degrees: float
    factor: float
    bits_lost: int


class _Settings(NamedTuple):
    bins: int
    is_bilinear: bool
    fill_colour: int
    draw_magnitudes: Callable[[Draws], np.ndarray]


def _spaced(start: float, end: float, bins: int) -> np.ndarray:
    """Rounded as by `torch.linspace`, which decides on which side of a whole number a shift or a threshold falls."""
    index, end = np.arange(bins), float(np.float32(end))
    step = float(np.float32((end - start) / (bins - 1)))
    values = np.where(index < bins // 2, start + step * index, end - step * (bins - 1 - index))
    return values.astype(np.float32).astype(np.float64)


def _amounts(limits: _Limits, bins: int) -> dict[int, np.ndarray]:
    """For each operation, its amount by direction and magnitude."""

    def ramp(limit: float, signs: tuple[int, int] = (1, -1)) -> np.ndarray:
        return np.outer(signs, np.arange(bins)) * limit / (bins - 1)

    return {
        colour.IDENTITY: ramp(0),
        policy.SHEAR_X: ramp(limits.shear),
        policy.SHEAR_Y: ramp(limits.shear),
        policy.TRANSLATE_X: np.outer((1, -1), np.trunc(_spaced(0, limits.shift_across, bins))),
        policy.TRANSLATE_Y: np.outer((1, -1), np.trunc(_spaced(0, limits.shift_down, bins))),
        policy.ROTATE: ramp(limits.degrees),
        colour.BRIGHTNESS: 1 + ramp(limits.factor),
        colour.SATURATION: 1 + ramp(limits.factor),
        colour.CONTRAST: 1 + ramp(limits.factor),
        policy.SHARPNESS: 1 + ramp(limits.factor),
        policy.POSTERIZE: np.rint(8 - ramp(limits.bits_lost, (1, 1))),
        colour.SOLARIZE: np.outer((255, 255), _spaced(1, 0, bins)),
        policy.AUTOCONTRAST: ramp(0),
        policy.EQUALIZE: ramp(0),
    }


class _Policy(Stage):
    def __init__(self, num_magnitude_bins: int, interpolation: Any, fill: ArrayLike | None) -> None:
        self.num_magnitude_bins, self.interpolation, self.fill = num_magnitude_bins, interpolation, fill
        self._check()

    @abstractmethod
    def _limits(self, height: int, width: int) -> _Limits: ...

    @abstractmethod
    def _magnitudes(self, bins: int) -> Callable[[Draws], np.ndarray]:
        """Draws a row for each sample, and a column for each operation that it gets."""

    def _check(self) -> _Settings:
        bins = arguments.whole_number(self, "num_magnitude_bins", self.num_magnitude_bins, 2, _MOST_BINS)
        name = getattr(self.interpolation, "value", self.interpolation)
        if not isinstance(name, str | int) or name not in _IS_BILINEAR:
            raise arguments.refuse(self, "interpolation", self.interpolation, '"nearest" or "bilinear"')
        fill = fills.checked(self, "fill", self.fill)
        if fill.size not in (1, 3) or fill.min() < 0 or fill.max() > 255:
            raise arguments.refuse(self, "fill", self.fill, "one or three numbers from 0 to 255")
        packed = int.from_bytes(np.resize(fill, 3).round().astype(np.uint8).tobytes(), "little")
        return _Settings(bins, _IS_BILINEAR[name], packed, self._magnitudes(bins))

    def bind(self, state: State, column: Column) -> Step:
        require_image(state)
        settings = self._check()
        table = _amounts(self._limits(state.shape[0], state.shape[1]), settings.bins)
        operations, amounts = np.array(list(table)), np.array(list(table.values()))

        size = state.shape[0], state.shape[1]

        def choose(draws: Draws) -> tuple[np.ndarray, np.ndarray]:
            magnitudes = settings.draw_magnitudes(draws)
            choices = draws.integers(0, len(operations), magnitudes.shape[1])
            directions = draws.integers(0, 2, magnitudes.shape[1])
            return operations[choices], amounts[choices, directions, magnitudes]

        def draw(parameters: np.ndarray, context: Context) -> np.ndarray:
            parameters["bilinear"], parameters["fill_colour"] = settings.is_bilinear, settings.fill_colour
            return pack_operations(parameters, *choose(context.draws))

        motion = geometry.Motion(lambda context: geometry.warps(size, _affines(*choose(context.draws), size)), size)
        return KernelStep(state, policy.augment, draw, motion=motion)


def _affines(operations: np.ndarray, amounts: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The matrix that takes a point of the input to the output. It is the inverse of what the kernel samples with."""
    shear_x, shear_y, shift_x, shift_y, degrees = (
        np.where(operations == operation, amounts, 0)
        for operation in (policy.SHEAR_X, policy.SHEAR_Y, policy.TRANSLATE_X, policy.TRANSLATE_Y, policy.ROTATE)
    )
    cos, sin, zero, (y, x) = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), 0 * amounts, np.divide(size, 2)
    across = cos, sin - shear_x, shift_x + (x - cos * x - sin * y)
    down = -sin - shear_y, cos, shift_y + (y + sin * x - cos * y)
    return np.stack([*across, *down, zero, zero, zero + 1], axis=-1).reshape(*operations.shape, 3, 3)


class RandAugment(_Policy):
    """Apply `num_ops` operations, each drawn from 14, at one magnitude and in a random direction.

    Args:
        magnitude: From 0 to `num_magnitude_bins` - 1.
        interpolation: For shears and rotations: "nearest" or "bilinear", or torchvision's InterpolationMode.
        fill: The colour of what those and shifts leave empty. Black by default.
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: ArrayLike | None = None,
    ) -> None:
        self.num_ops, self.magnitude = num_ops, magnitude
        super().__init__(num_magnitude_bins, interpolation, fill)

    def _limits(self, height: int, width: int) -> _Limits:
        return _Limits(0.3, 150 / 331 * width, 150 / 331 * height, 30, 0.9, 4)

    def _magnitudes(self, bins: int) -> Callable[[Draws], np.ndarray]:
        count = arguments.whole_number(self, "num_ops", self.num_ops)
        magnitude = arguments.whole_number(self, "magnitude", self.magnitude, 0, bins - 1)
        return lambda draws: np.full((len(draws), count), magnitude)


class TrivialAugmentWide(_Policy):
    """Apply one of RandAugment's operations, at a random magnitude from wider ranges.

    `num_magnitude_bins`, `interpolation` and `fill` are as there.
    """

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Any = "nearest", fill: ArrayLike | None = None
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)

    def _limits(self, height: int, width: int) -> _Limits:
        return _Limits(0.99, 32, 32, 135, 0.99, 6)

    def _magnitudes(self, bins: int) -> Callable[[Draws], np.ndarray]:
        return lambda draws: draws.integers(0, bins, 1)
