"""Flips."""

from dataclasses import replace

import numpy as np

from ..kernels.pixels import mirror
from ..kernels.regions import flip_rows
from ..pipeline import State, _arguments
from ..pipeline._builtin import SampleOperation, require_image
from ..pipeline._context import Context

__all__ = ["RandomHorizontalFlip", "RandomVerticalFlip"]


class RandomHorizontalFlip(SampleOperation):
    """Mirror each image with probability `flip_prob`. Straight after an image decoder it costs nothing."""

    _kernel = mirror
    _is_mirror = True

    def __init__(self, flip_prob: float = 0.5) -> None:
        self.flip_prob = _arguments.probability(self, "flip_prob", flip_prob)

    def _declare(self, state: State) -> State:
        require_image(state, rgb=False)
        return replace(state, jit_mode=True)

    def _draw(self, parameters: np.ndarray, context: Context) -> None:
        parameters["mirror"] = context.draws.chance(self.flip_prob)


class RandomVerticalFlip(SampleOperation):
    """Turn each image upside down with probability `p`."""

    _kernel = flip_rows

    def __init__(self, p: float = 0.5) -> None:
        self.p = _arguments.probability(self, "p", p)

    def _declare(self, state: State) -> State:
        require_image(state, rgb=False)
        return replace(state, jit_mode=True)

    def _draw(self, parameters: np.ndarray, context: Context) -> None:
        parameters["flip"] = context.draws.chance(self.p)
