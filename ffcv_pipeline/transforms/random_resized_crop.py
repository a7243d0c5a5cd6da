"""The random resized crop, for images that are already decoded."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..format.column import Column
from ..pipeline import State, arguments, crops
from ..pipeline.context import Context
from ..pipeline.stage import Stage
from ..pipeline.state import require_image
from ..pipeline.steps import Step
from .resize import resize_step

__all__ = ["RandomResizedCrop"]


_TORCHVISION_ORDER = ("size", "scale", "ratio", "interpolation", "antialias")


def _or_size_first(initialise: Callable[..., None]) -> Any:
    """Also take the arguments in torchvision's order. A size is told from a scale by not being a pair up to 1."""

    @functools.wraps(initialise)
    def either(self: Any, *given: Any, **named: Any) -> None:
        first = arguments.numbers(given[0] if given and "size" not in named else None)
        if first.size and (len(given) != 3 or first.size == 1 or first.min() > 1):
            return initialise(self, **dict(zip(_TORCHVISION_ORDER[: len(given)], given, strict=True)), **named)
        return initialise(self, *given, **named)

    return either


class RandomResizedCrop(Stage):
    """As RandomResizedCropRGBImageDecoder, on decoded images. The decoder is faster, as it decodes only the crop.

    It takes FFCV's arguments, `(scale, ratio, size)`, or torchvision's, `(size, scale, ratio, interpolation)`.

    Args:
        scale: The bounds of the crop's share of the area.
        ratio: The bounds of its width over its height.
        size: One number, or (height, width).
        interpolation: "area", "bilinear", "bicubic", "lanczos", or torchvision's InterpolationMode. "random" draws
            bilinear or bicubic for each image, as timm does.
        antialias: Must be True, since every filter here is antialiased.
    """

    @_or_size_first
    def __init__(
        self,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (0.75, 4 / 3),
        size: int | Sequence[int] | None = None,
        *,
        interpolation: str = "area",
        antialias: bool = True,
    ) -> None:
        if not antialias:
            raise arguments.refuse(self, "antialias", antialias, "True")
        self.scale, self.ratio, self.size, self.interpolation = scale, ratio, size, interpolation
        self._check()

    def _check(self) -> tuple[tuple[float, float], tuple[float, float], tuple[int, int], int]:
        return (
            arguments.interval(self, "scale", self.scale),
            arguments.interval(self, "ratio", self.ratio, above_zero=True),
            arguments.size(self, "size", self.size),
            crops.interpolation_code(self, self.interpolation),
        )

    def bind(self, state: State, column: Column) -> Step:
        require_image(state)
        scale, ratio, size, interpolation = self._check()

        def choose(context: Context) -> crops.Crops:
            heights, widths = (np.full(len(context.ids), length) for length in state.shape[:2])
            return crops.random_crops(context.draws, heights, widths, scale, ratio)

        return resize_step(state, choose, size, interpolation)
