"""Flips."""

from typing import Any

import numpy as np

from ..format.column import Column
from ..kernels.augment.pixels import mirror
from ..kernels.augment.regions import flip_rows
from ..kernels.sample import SampleKernel
from ..pipeline import State, arguments, geometry
from ..pipeline.context import Context
from ..pipeline.stage import Stage
from ..pipeline.state import require_image
from ..pipeline.steps import KernelStep, Step

__all__ = ["RandomHorizontalFlip", "RandomVerticalFlip"]


class RandomHorizontalFlip(Stage):
    """Mirror each image with probability `flip_prob`, or `p` as torchvision calls it.

    Straight after an image decoder it costs nothing.
    """

    def __init__(self, flip_prob: float = 0.5, *, p: float | None = None) -> None:
        if p is not None and flip_prob not in (0.5, p):
            raise arguments.refuse(self, "p", p, f"either p or flip_prob, which is {flip_prob}")
        name, given = ("flip_prob", flip_prob) if p is None else ("p", p)
        self.flip_prob = arguments.probability(self, name, given)

    def bind(self, state: State, column: Column) -> Step:
        return _flip_step(state, mirror, "mirror", "mirror", self.flip_prob)


class RandomVerticalFlip(Stage):
    """Turn each image upside down with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = arguments.probability(self, "p", p)

    def bind(self, state: State, column: Column) -> Step:
        return _flip_step(state, flip_rows, "flip", "upside_down", self.p)


def _flip_step(state: State, kernel: SampleKernel, switch: str, direction: str, probability: float) -> Step:
    """`switch` is the flip's name in the kernel's parameters, and `direction` its name in a map."""
    require_image(state, rgb=False)
    size = state.shape[0], state.shape[1]

    def draw(parameters: np.ndarray, context: Context) -> None:
        parameters[switch] = context.draws.chance(probability)

    def maps(context: Context) -> np.ndarray:
        flips: dict[str, Any] = {direction: context.draws.chance(probability)}
        return geometry.window(len(context.ids), (0, 0, *size), size, **flips)

    return KernelStep(state, kernel, draw, motion=geometry.Motion(maps, size))
