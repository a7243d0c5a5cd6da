"""RandAugment as timm has it: magnitudes out of 10 with noise, operations that may be skipped, and Pillow's warps."""

import math
import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...format.column import Column
from ...kernels.augment import colour, policy
from ...pipeline import Draws, State, arguments
from ...pipeline.stage import Stage
from ...pipeline.state import require_image
from ...pipeline.steps import Step
from .operations import filter_name, packed_fill, policy_step

__all__ = ["TimmRandAugment"]


class Operation(NamedTuple):
    """One of timm's operations, with its chance and its magnitude.

    An infinite `noise` draws the magnitude uniformly up to its value. Any other is a standard deviation.
    """

    name: str
    p: float
    magnitude: float
    noise: float = 0
    limit: float = 10
    shift_share: float = 0.45
    shift_pixels: float = 250


class _Scale(NamedTuple):
    """The kernel's amount is `start`, plus `span` at a magnitude of 10, within `low` and `high`."""

    operation: int
    start: float = 0
    span: float = 0
    is_signed: bool = False
    is_whole: bool = False
    low: float = -math.inf
    high: float = math.inf


_ENHANCEMENTS = {
    "Color": colour.SATURATION,
    "Contrast": colour.CONTRAST,
    "Brightness": colour.BRIGHTNESS,
    "Sharpness": policy.SHARPNESS,
}
SCALES = {
    "AutoContrast": _Scale(policy.AUTOCONTRAST),
    "Equalize": _Scale(policy.EQUALIZE),
    "Invert": _Scale(colour.SOLARIZE),
    "Rotate": _Scale(policy.ROTATE, span=30, is_signed=True),
    "Posterize": _Scale(policy.POSTERIZE, 0, 4, is_whole=True, high=8),
    "PosterizeIncreasing": _Scale(policy.POSTERIZE, 4, -4, is_whole=True, low=0),
    "PosterizeOriginal": _Scale(policy.POSTERIZE, 4, 4, is_whole=True, high=8),
    "Solarize": _Scale(colour.SOLARIZE, 0, 256, is_whole=True),
    "SolarizeIncreasing": _Scale(colour.SOLARIZE, 256, -256, is_whole=True),
    "SolarizeAdd": _Scale(policy.SOLARIZE_ADD, 0, 110, is_whole=True, high=128),
    **{name: _Scale(code, 0.1, 1.8) for name, code in _ENHANCEMENTS.items()},
    **{f"{name}Increasing": _Scale(code, 1, 0.9, is_signed=True, low=0.1) for name, code in _ENHANCEMENTS.items()},
    "Desaturate": _Scale(colour.SATURATION, 0.5, -0.5, low=0),
    "ShearX": _Scale(policy.SHEAR_X, span=0.3, is_signed=True),
    "ShearY": _Scale(policy.SHEAR_Y, span=0.3, is_signed=True),
    # The spans of the shifts depend on the operation's settings and on the image.
    **dict.fromkeys(("TranslateX", "TranslateXRel"), _Scale(policy.TRANSLATE_X, is_signed=True)),
    **dict.fromkeys(("TranslateY", "TranslateYRel"), _Scale(policy.TRANSLATE_Y, is_signed=True)),
}
_RANDOM_OPERATIONS = (
    *("AutoContrast", "Equalize", "Invert", "Rotate", "Posterize", "Solarize", "SolarizeAdd", *_ENHANCEMENTS),
    *("ShearX", "ShearY", "TranslateXRel", "TranslateYRel"),
)
_FILTERS = {
    "nearest": [policy.NEAREST],
    "bilinear": [policy.BILINEAR],
    "bicubic": [policy.BICUBIC],
    "random": [policy.BILINEAR, policy.BICUBIC],
}
_SECTION = re.compile(r"(m|n|mmax|inc)(\d{1,3})|(mstd|p)(\d+\.?\d*)")
_UNIFORM_ABOVE = 100  # A larger `mstd` asks for uniform magnitudes.


def _scale_of(operation: Operation, height: int, width: int) -> _Scale:
    shifts = dict.fromkeys(("TranslateX", "TranslateY"), operation.shift_pixels)
    shifts |= {"TranslateXRel": operation.shift_share * width, "TranslateYRel": operation.shift_share * height}
    scale = SCALES[operation.name]
    return scale._replace(span=shifts.get(operation.name, scale.span))


class TimmPolicy(Stage):
    """The base of the stages that draw from a list of timm's operations."""

    def __init__(self, interpolation: Any, fill: ArrayLike | None) -> None:
        self.interpolation, self.fill = interpolation, fill
        self._check()

    @abstractmethod
    def choices(self) -> tuple[Sequence[Operation], Callable[[Draws], np.ndarray]]:
        """The operations, and a function that draws a row of their numbers for each sample."""

    def _check(self) -> tuple[np.ndarray, int]:
        name = filter_name(self.interpolation)
        if not isinstance(name, str) or name not in _FILTERS:
            wanted = '"nearest", "bilinear", "bicubic" or "random"'
            raise arguments.refuse(self, "interpolation", self.interpolation, wanted)
        return np.array(_FILTERS[name]), packed_fill(self, self.fill)

    def bind(self, state: State, column: Column) -> Step:
        require_image(state)
        (filters, fill), (operations, pick) = self._check(), self.choices()
        rows = [(one.p, one.magnitude, one.noise, one.limit, *_scale_of(one, *state.shape[:2])) for one in operations]
        table = np.array(rows, np.float64).T

        def choose(draws: Draws) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            p, magnitude, noise, limit, code, start, span, is_signed, is_whole, low, high = table[:, pick(draws)]
            count, is_uniform = p.shape[1], np.isinf(noise)
            chance, share, side, which = (draws.uniform(size=count) for _ in range(4))
            magnitude = draws.normal(
                np.where(is_uniform, magnitude * share, magnitude), np.where(is_uniform, 0, noise), count
            )
            change = magnitude.clip(0, limit) / 10 * span * np.where(side < is_signed / 2, -1, 1)
            amounts = (start + np.where(is_whole, np.trunc(change), change)).clip(low, high)
            codes = np.where(chance < p, code, colour.IDENTITY).astype(np.int64)
            return codes, amounts, filters[(which * len(filters)).astype(np.int64)]

        return policy_step(state, choose, fill)


class TimmRandAugment(TimmPolicy):
    """timm's RandAugment, from its `config` string, such as "rand-m9-mstd0.5-inc1".

    After "rand", each of these sections is optional: `n2` operations out of 15, each applied with chance `p0.5`, at
    magnitude `m10` plus normal noise of `mstd0`, at most `mmax10`. With `inc1`, every operation grows stronger with the
    magnitude. An `mstd` above 100 draws the magnitude uniformly up to `m`.

    Args:
        interpolation: For shears, shifts and rotations: "nearest", "bilinear", "bicubic", or "random" for one of the
            last two each time.
        fill: The colour of what those leave empty. timm's recipes give the dataset's mean.
    """

    def __init__(self, config: str = "rand", interpolation: Any = "random", fill: ArrayLike | None = 128) -> None:
        self.config = config
        super().__init__(interpolation, fill)
        self.choices()

    def choices(self) -> tuple[Sequence[Operation], Callable[[Draws], np.ndarray]]:
        """The operations that `config` names, and a function that draws their numbers for each sample."""
        kind, *sections = str(self.config).split("-")
        matches = [match for section in sections if (match := _SECTION.fullmatch(section))]
        if kind != "rand" or len(matches) < len(sections):
            wanted = '"rand" and any of m, n, p, mstd, mmax and inc with a number, such as "rand-m9-mstd0.5-inc1"'
            raise arguments.refuse(self, "config", self.config, wanted)
        given = {match[1] or match[3]: float(match[2] or match[4]) for match in matches}
        noise = math.inf if given.get("mstd", 0) > _UNIFORM_ABOVE else given.get("mstd", 0)
        suffix, count = "Increasing" if given.get("inc") else "", int(given.get("n", 2))
        names = [name + suffix if name + suffix in SCALES else name for name in _RANDOM_OPERATIONS]
        settings = given.get("p", 0.5), given.get("m", 10), noise, given.get("mmax") or 10
        return [Operation(name, *settings) for name in names], lambda draws: draws.integers(0, len(names), count)
