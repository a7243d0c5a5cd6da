"""What is known while a transform is being translated.

Our stages work on uint8 RGB with the channels last. The conversions and Normalize change each value by itself, so they
are put off to the end, where one table does them all. To get that table, the user's own transforms are called on a
ramp: an image that holds each of the 256 levels once. Stages that stand after them are moved ahead, where that gives
the same pixels but for rounding to a level.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from ....errors import ConfigError
from ....pipeline.stage import Stage
from ....transforms import RandomErasing
from ....transforms.erasing import NOISE_PIXELS, noise
from ....transforms.policies.operations import PILLOW_BILINEAR, filter_name

_LEVELS = np.arange(256)


class Untranslatable(Exception):
    """`transform` stands in the way. The text is a clause that starts with its name."""

    def __init__(self, transform: object, reason: str) -> None:
        super().__init__(transform, reason)
        self.transform, self.reason = transform, reason

    def __str__(self) -> str:
        return f"{getattr(self.transform, '__name__', type(self.transform).__name__)} {self.reason}"


class Mismatch(Exception):
    """Raised for the transform in hand. The text continues a sentence that starts with its name."""


class Builder:
    """
    Attributes:
        stages: Those so far, each with the transform that it stands for.
        ramp: What the transforms so far make of the ramp. A grey image is held as three equal channels by the stages,
            and as one by the ramp.
        erasers: The erasing that follows the table, each with the pixels that it paints.
    """

    def __init__(self, source: str, visit: Callable[["Builder", Any], None]) -> None:
        pixels = np.repeat(_LEVELS.astype(np.uint8), 3).reshape(1, 256, 3)
        self.ramp: Any = Image.fromarray(pixels) if source == "pil" else torch.from_numpy(pixels).permute(2, 0, 1)
        self.stages: list[tuple[Stage, Any]] = []
        self.erasers: list[tuple[RandomErasing, torch.Tensor]] = []
        self._visit, self._transform = visit, None

    def add(self, transform: Any) -> None:
        outer, self._transform = self._transform, transform
        try:
            self._visit(self, transform)
        except Mismatch as error:
            raise Untranslatable(transform, str(error)) from None
        except ConfigError as error:
            problem = str(error).split(": ", 1)[-1].split(";")[0]
            raise Untranslatable(transform, f"has an argument that is not supported ({problem})") from None
        self._transform = outer

    def branch(self, transforms: Any) -> list[Stage]:
        """The stages of transforms that only some samples get."""
        start, ramp, erasers = len(self.stages), self.ramp, len(self.erasers)
        for transform in transforms:
            self.add(transform)
        if self.ramp is not ramp or len(self.erasers) != erasers:
            raise Mismatch("holds a transform that converts the image, or that erases in floating point")
        stages = [stage for stage, _ in self.stages[start:]]
        del self.stages[start:]
        return stages

    @property
    def is_pil(self) -> bool:
        return isinstance(self.ramp, Image.Image)

    @property
    def is_uint8(self) -> bool:
        return self.is_pil or (self.table().dtype == torch.uint8 and self.has_scale(1))

    def table(self) -> torch.Tensor:
        """For each channel, the value that each level has become."""
        if self.is_pil:
            return torch.from_numpy(np.atleast_3d(np.array(self.ramp)))[0].T
        return torch.as_tensor(self.ramp).as_subclass(torch.Tensor)[:, 0]

    def has_scale(self, unit: float) -> bool:
        return np.allclose(self.table().double().numpy() / unit, _LEVELS, atol=1)

    def convert(self, function: Callable[[Any], Any]) -> None:
        """For a function of each value by itself."""
        try:
            self.ramp = function(self.ramp)
            self.erasers = [(stage, function(paint)) for stage, paint in self.erasers]
        except Exception as error:
            raise Mismatch(f"does not take what comes before it ({error})") from None
        if self.erasers and self.is_pil:
            raise Mismatch("follows RandomErasing")
        if not self.is_pil and tuple(self.ramp.shape) not in ((1, 1, 256), (3, 1, 256)):
            raise Mismatch("does not treat all pixels alike")

    def move(self, stage: Stage) -> None:
        """For a stage that only moves or averages pixels, which it may do before they are converted."""
        if self.erasers:
            raise Mismatch("follows RandomErasing")
        if isinstance(self.ramp, np.ndarray):
            raise Mismatch("gets a NumPy array")
        self.stages.append((stage, self._transform))

    def recolour(self, stage: Stage) -> None:
        """For a stage that takes the values for colours, from black to white."""
        if not (self.is_uint8 or self.has_scale(1 / 255)):
            raise Mismatch("changes colours after they have been normalised or converted without scaling")
        self.move(stage)

    def on_uint8(self, stage: Stage) -> None:
        if not self.is_uint8:
            raise Mismatch("is supported only on PIL images and uint8 tensors")
        self.move(stage)

    def erase(self, stage: RandomErasing) -> None:
        if self.is_uint8:
            if isinstance(stage.value, str):
                raise Mismatch("paints normal noise into uint8 pixels")
            return self.move(stage)
        table = self.table()
        if isinstance(stage.value, str):
            paint = noise(len(table) * NOISE_PIXELS, np.dtype(np.float32)).reshape(len(table), 1, -1)
        elif stage.value.size in (1, len(table)):
            paint = np.resize(stage.value, (len(table), 1, 1))
        else:
            raise Mismatch(f"has {stage.value.size} values for {len(table)} channels")
        self.erasers.append((stage, table.new_tensor(paint).as_subclass(type(self.ramp))))

    def fill(self, given: Any) -> Any:
        """The levels that become this colour. None is 0."""
        if isinstance(given, dict):
            raise Mismatch("has a dictionary as its fill")
        if self.is_uint8:
            return given
        table, values = self.table().double().numpy(), np.ravel(0 if given is None else given)
        if len(values) in (1, len(table)):
            levels = np.rint((values - table[:, 0]) / (table[:, -1] - table[:, 0]) * 255)
            if levels.min() >= 0 and levels.max() <= 255:
                return levels
        raise Mismatch(f"fills with {values.tolist()}, which is no colour at that place")

    def resize_filter(self, interpolation: Any, antialias: Any = True) -> Any:
        if not (antialias or self.is_pil):
            raise Mismatch("resizes a tensor without antialiasing")
        name = getattr(interpolation, "value", interpolation)
        return {1: "lanczos", 2: "bilinear", 3: "bicubic"}.get(name, name)

    def warp_filter(self, interpolation: Any) -> Any:
        name = filter_name(interpolation)
        if name == "bicubic" and not self.is_pil:
            raise Mismatch("warps a tensor with the bicubic filter")
        return PILLOW_BILINEAR if name == "bilinear" and self.is_pil else name or interpolation


Rule = Callable[[Builder, Any], None]


def convert(builder: Builder, transform: Any) -> None:
    """The rule for all the conversions and for Normalize."""
    builder.convert(transform)
