"""AutoAugment, RandAugment (Cubuk et al., 2019 and 2020) and TrivialAugment (Müller and Hutter, 2021).

The ranges of their operations are torchvision's.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..format.column import Column
from ..kernels.augment import colour, policy
from ..pipeline import State, arguments
from ..pipeline.draws import Draws
from ..pipeline.stage import Stage
from ..pipeline.state import require_image
from ..pipeline.steps import Step
from .policies.learned import POLICIES, SubPolicy
from .policies.operations import packed_fill, policy_step, warp_filter

__all__ = ["AutoAugment", "RandAugment", "TrivialAugmentWide"]

_AUTO_AUGMENT_BINS = 10
_OPERATIONS = {
    "ShearX": policy.SHEAR_X,
    "ShearY": policy.SHEAR_Y,
    "TranslateX": policy.TRANSLATE_X,
    "TranslateY": policy.TRANSLATE_Y,
    "Rotate": policy.ROTATE,
    "Brightness": colour.BRIGHTNESS,
    "Color": colour.SATURATION,
    "Contrast": colour.CONTRAST,
    "Sharpness": policy.SHARPNESS,
    "Posterize": policy.POSTERIZE,
    "Solarize": colour.SOLARIZE,
    "AutoContrast": policy.AUTOCONTRAST,
    "Equalize": policy.EQUALIZE,
    "Invert": colour.SOLARIZE,  # At the highest magnitude, whose threshold is 0.
}
_MOST_BINS = 2**16


class _Limits(NamedTuple):
    """How far the strongest magnitude goes."""

    shear: float
    shift_across: float
    shift_down: float
    degrees: float
    factor: float
    bits_lost: int


def _usual_limits(height: int, width: int) -> _Limits:
    return _Limits(0.3, 150 / 331 * width, 150 / 331 * height, 30, 0.9, 4)


class _Settings(NamedTuple):
    bins: int
    interpolation: int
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
        interpolation, fill = warp_filter(self, self.interpolation), packed_fill(self, self.fill)
        return _Settings(bins, interpolation, fill, self._magnitudes(bins))

    def bind(self, state: State, column: Column) -> Step:
        require_image(state)
        settings = self._check()
        table = _amounts(self._limits(state.shape[0], state.shape[1]), settings.bins)
        operations, amounts = np.array(list(table)), np.array(list(table.values()))

        def choose(draws: Draws) -> tuple[np.ndarray, np.ndarray, int]:
            magnitudes = settings.draw_magnitudes(draws)
            choices = draws.integers(0, len(operations), magnitudes.shape[1])
            directions = draws.integers(0, 2, magnitudes.shape[1])
            return operations[choices], amounts[choices, directions, magnitudes], settings.interpolation

        return policy_step(state, choose, settings.fill_colour)


class RandAugment(_Policy):
    """Apply `num_ops` operations, each drawn from 14, at one magnitude and in a random direction.

    Args:
        magnitude: From 0 to `num_magnitude_bins` - 1.
        interpolation: For shears and rotations: "nearest", "bilinear" or "bicubic", or torchvision's InterpolationMode.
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
        return _usual_limits(height, width)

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


class AutoAugment(Stage):
    """Apply one of a learned policy's 25 pairs of operations. `interpolation` and `fill` are as for RandAugment.

    Args:
        policy: "imagenet", "cifar10" or "svhn", or torchvision's AutoAugmentPolicy. Or your own list of pairs, in which
            an operation is (torchvision's name, probability, magnitude from 0 to 9 or None).
    """

    def __init__(
        self,
        policy: str | Sequence[SubPolicy] = "imagenet",
        interpolation: Any = "nearest",
        fill: ArrayLike | None = None,
    ) -> None:
        self.policy, self.interpolation, self.fill = policy, interpolation, fill
        self._check()

    def _check(self) -> tuple[np.ndarray, int, int]:
        """The array has a row for each pair, and there the (operation, probability, magnitude) of both."""
        given, bins = getattr(self.policy, "value", self.policy), range(_AUTO_AUGMENT_BINS)
        try:
            rows = [
                [(_OPERATIONS[name], p, bins[-1] if name == "Invert" else bins.index(m or 0)) for name, p, m in pair]
                for pair in (POLICIES[given] if isinstance(given, str) else given)
            ]
        except (KeyError, TypeError, ValueError):
            rows = []
        if (table := arguments.numbers(rows)).ndim != 3:
            wanted = '"imagenet", "cifar10", "svhn", or a list of pairs of (name, probability, magnitude)'
            raise arguments.refuse(self, "policy", self.policy, wanted)
        return table, warp_filter(self, self.interpolation), packed_fill(self, self.fill)

    def bind(self, state: State, column: Column) -> Step:
        require_image(state)
        table, interpolation, fill = self._check()
        operations, chances, magnitudes = table[..., 0].astype(np.int64), table[..., 1], table[..., 2].astype(np.int64)
        amounts = np.zeros((policy.OPERATION_COUNT, 2, _AUTO_AUGMENT_BINS))
        for operation, values in _amounts(_usual_limits(*state.shape[:2]), _AUTO_AUGMENT_BINS).items():
            amounts[operation] = values

        def choose(draws: Draws) -> tuple[np.ndarray, np.ndarray, int]:
            pairs, count = draws.integers(0, len(table)), table.shape[1]
            chosen = np.where(draws.uniform(size=count) < chances[pairs], operations[pairs], colour.IDENTITY)
            return chosen, amounts[chosen, draws.integers(0, 2, count), magnitudes[pairs]], interpolation

        return policy_step(state, choose, fill)
