"""Random rotations and affine maps."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..format.column import Column
from ..kernels.augment.policy import warp_affine
from ..pipeline import Draws, State, arguments, geometry
from ..pipeline.context import Context
from ..pipeline.stage import Stage
from ..pipeline.state import require_image
from ..pipeline.steps import KernelStep, Step
from .policies.operations import packed_fill, warp_filter

__all__ = ["RandomAffine", "RandomRotation"]

_Range = float | Sequence[float]


class RandomRotation(Stage):
    """Rotate anticlockwise by a random angle. The size stays the same.

    Args:
        degrees: The angle's (low, high), or a number x for (-x, x).
        interpolation: "nearest", "bilinear" or "bicubic", or torchvision's InterpolationMode.
        expand: Must be False, since a batch has one size.
        center: The (x, y) that stays in place, from the top left corner. By default the middle.
        fill: The colour of what is left empty.
    """

    def __init__(
        self,
        degrees: _Range,
        interpolation: Any = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: ArrayLike | None = 0,
    ) -> None:
        if expand:
            raise arguments.refuse(self, "expand", expand, "False, since the images of a batch have one size")
        self.degrees, self.interpolation, self.center, self.fill = degrees, interpolation, center, fill
        _ranges(self, "degrees", degrees)
        _check_warp(self)

    def bind(self, state: State, column: Column) -> Step:
        low, high = _ranges(self, "degrees", self.degrees)
        return _warp_step(self, state, lambda draws: (_linear(-draws.uniform(low, high), 0, 0), np.zeros(2)))


class RandomAffine(Stage):
    """Shear, rotate clockwise, scale and shift by random amounts.

    `degrees`, `interpolation`, `fill` and `center` are as for RandomRotation.

    Args:
        translate: The largest shift across and down, as shares of the width and the height.
        scale: The factor's (low, high).
        shear: In degrees. A number x for (-x, x) across, (low, high) across, or those and (low, high) down.
    """

    def __init__(
        self,
        degrees: _Range,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: _Range | None = None,
        interpolation: Any = "nearest",
        fill: ArrayLike | None = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        self.degrees, self.translate, self.scale, self.shear = degrees, translate, scale, shear
        self.interpolation, self.fill, self.center = interpolation, fill, center
        self._check()
        _check_warp(self)

    def _check(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds of the angle, the two shears and the scale, and the largest shifts."""
        shares = arguments.numbers((0, 0) if self.translate is None else self.translate)
        if shares.shape != (2,) or shares.min() < 0 or shares.max() > 1:
            raise arguments.refuse(self, "translate", self.translate, "(across, down), each from 0 to 1")
        scale = arguments.interval(self, "scale", (1, 1) if self.scale is None else self.scale, above_zero=True)
        shears = np.append(_ranges(self, "shear", 0 if self.shear is None else self.shear, most=2), (0, 0))[:4]
        return np.reshape([*_ranges(self, "degrees", self.degrees), *shears, *scale], (4, 2)), shares

    def bind(self, state: State, column: Column) -> Step:
        bounds, shares = self._check()

        def choose(draws: Draws) -> tuple[np.ndarray, np.ndarray]:
            degrees, across, down, scale = draws.uniform(bounds[:, 0], bounds[:, 1], len(bounds)).T
            reach = shares * state.shape[1::-1]
            return _linear(degrees, across, down) * scale[:, None, None], np.rint(draws.uniform(-reach, reach, 2))

        return _warp_step(self, state, choose)


def _ranges(stage: Stage, name: str, given: Any, most: int = 1) -> np.ndarray:
    """Up to `most` pairs of bounds in a row."""
    bounds = arguments.numbers(given).astype(np.float64)
    bounds = bounds if bounds.ndim else np.array([-bounds, bounds])
    if bounds.shape not in ((2,), (2 * most,)) or (bounds[::2] > bounds[1::2]).any():
        wanted = "a number of at least 0, or (low, high)" + (", or two such pairs in a row" if most > 1 else "")
        raise arguments.refuse(stage, name, given, wanted)
    return bounds


def _check_warp(stage: RandomRotation | RandomAffine) -> tuple[int, int]:
    if stage.center is not None and arguments.numbers(stage.center).shape != (2,):
        raise arguments.refuse(stage, "center", stage.center, "(x, y), or None for the middle")
    return warp_filter(stage, stage.interpolation), packed_fill(stage, stage.fill)


def _linear(degrees: np.ndarray, across: Any, down: Any) -> np.ndarray:
    """For each sample, the 2 x 2 matrix that shears across, shears down and then rotates clockwise."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    slope_across, slope_down = np.tan(np.radians(across)), np.tan(np.radians(down))
    xx, yx = cos + sin * slope_down, sin - cos * slope_down
    return np.stack([xx, -sin - xx * slope_across, yx, cos - yx * slope_across], axis=1).reshape(-1, 2, 2)


def _warp_step(
    stage: RandomRotation | RandomAffine, state: State, choose: Callable[[Draws], tuple[np.ndarray, np.ndarray]]
) -> Step:
    """`choose` draws each sample's linear map about the centre, and its shift."""
    require_image(state)
    (interpolation, fill), size = _check_warp(stage), (state.shape[0], state.shape[1])
    centre = np.divide(size[::-1], 2) if stage.center is None else np.array(stage.center, np.float64)

    def matrices(draws: Draws) -> np.ndarray:
        linear, shift = choose(draws)
        result = np.tile(np.eye(3), (len(linear), 1, 1))
        result[:, :2, :2], result[:, :2, 2] = linear, centre + shift - linear @ centre
        return result

    def draw(parameters: np.ndarray, context: Context) -> None:
        inverse = np.linalg.inv(matrices(context.draws))[:, :2]
        inverse[:, :, 2] += (inverse[:, :, 0] + inverse[:, :, 1] - 1) / 2  # The kernel counts from the first centre.
        for name, values in zip(geometry.MATRIX, inverse.reshape(-1, 6).T, strict=True):
            parameters[name] = values
        parameters["interpolation"], parameters["fill_colour"] = interpolation, fill

    motion = geometry.Motion(lambda context: geometry.warps(size, matrices(context.draws)[:, None]), size)
    return KernelStep(state, warp_affine, draw, motion=motion)
