"""Decoders of images."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...errors import PipelineError
from ...format.column import Column
from ...pipeline import Compiler, Draws, State, arguments, crops, fills
from ...pipeline.compiler import seed_numba
from ...pipeline.crops import Crops
from ...pipeline.geometry import one_size
from ...pipeline.stage import Stage, Unsaved
from ...pipeline.steps import Step
from .image_step import Cropping, Windows, checked_channels, image_step, require_images, whole_images

CropGenerator = Callable[[int, int, Any, Any], tuple[int, int, int, int]]
ChooseCrops = Callable[[Draws, np.ndarray, np.ndarray], Crops]  # Given the images' heights and widths.


class SimpleRGBImageDecoder(Stage):
    """Gives whole images, as uint8 of shape (batch, height, width, channels).

    They must all have one size, unless `batch_size` is 1 or the next stage is RandomCrop.

    Args:
        channels: 3 for RGB, or 1 to decode only the luma.
    """

    is_decoder = True
    channels = 3

    def __init__(self, *, channels: int = 3) -> None:
        self.channels = channels
        checked_channels(self)

    def bind(self, state: State, column: Column) -> Step:
        require_images(column)
        cropping = Cropping(one_size(column), lambda draws, *sizes: Windows(whole_images(*sizes)))
        return image_step(state, column, cropping, checked_channels(self))


class ResizedCropRGBImageDecoder(SimpleRGBImageDecoder):
    """The base of the decoders that crop. Its attributes may be assigned between epochs.

    Args:
        output_size: (height, width).
        interpolation: "area" averages when both sides shrink and is bilinear otherwise. "bilinear", "bicubic" and
            "lanczos" are antialiased, as in Pillow. "random" draws bilinear or bicubic for each image, as timm does.
    """

    scale: Any = None
    ratio: Any = None
    interpolation = "area"
    _generator: Unsaved | None = None  # A subclass's function, and the compiled one.

    def __init__(self, output_size: Sequence[int], *, interpolation: str = "area", channels: int = 3) -> None:
        super().__init__(channels=channels)
        self.output_size, self.interpolation = output_size, interpolation
        _size_and_filter(self)
        if not self._has_own_generator():
            self._chooser()

    @property
    def get_crop_generator(self) -> CropGenerator:
        """Override this to give `f(height, width, scale, ratio) -> (top, left, height, width)`, for Numba."""
        raise PipelineError(f"{type(self).__name__} must override the property get_crop_generator")

    def bind(self, state: State, column: Column) -> Step:
        require_images(column)
        is_own, (size, interpolation) = self._has_own_generator(), _size_and_filter(self)
        choose = self._own_chooser() if is_own else self._chooser()
        cropping = Cropping(size, lambda *given: Windows(choose(*given)), interpolation, runs_user_code=is_own)
        return image_step(state, column, cropping, checked_channels(self))

    def _own_chooser(self) -> ChooseCrops:
        function = self.get_crop_generator
        if self._generator is None or not _is_same_function(function, self._generator.value[0]):
            self._generator = Unsaved((function, Compiler.compile(function)))
        return partial(_generate_crops, self._generator.value[1], self.scale, self.ratio)

    def _has_own_generator(self) -> bool:
        builtin = (RandomResizedCropRGBImageDecoder, CenterCropRGBImageDecoder)
        return not any(type(self).get_crop_generator is cls.get_crop_generator for cls in builtin)

    def _chooser(self) -> ChooseCrops:
        """What a built-in `get_crop_generator` does, for a whole batch at once. It checks `scale` and `ratio`."""
        raise NotImplementedError


def _generate_crops(
    generator: CropGenerator, scale: Any, ratio: Any, draws: Draws, heights: np.ndarray, widths: np.ndarray
) -> Crops:
    scale, ratio = (np.array(x) if isinstance(x, tuple | list) else x for x in (scale, ratio))
    chosen = np.empty((len(heights), 4), np.int64)
    seeds = (draws.bits() >> np.uint64(32)).tolist()
    for crop, height, width, seed in zip(chosen, heights.tolist(), widths.tolist(), seeds, strict=True):
        seed_numba(seed)
        crop[:] = top, left, crop_height, crop_width = generator(height, width, scale, ratio)
        if min(top, left) < 0 or crop[2:].min() < 1 or top + crop_height > height or left + crop_width > width:
            raise PipelineError(
                f"get_crop_generator chose (top, left, height, width) = {tuple(crop.tolist())}, which is not "
                f"inside an image {height} high and {width} wide"
            )
    return chosen[:, 0], chosen[:, 1], chosen[:, 2], chosen[:, 3]


class RandomResizedCropRGBImageDecoder(ResizedCropRGBImageDecoder):
    """A crop drawn as by torchvision's RandomResizedCrop: `scale` bounds its share of the area, `ratio` its shape."""

    def __init__(
        self,
        output_size: Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (0.75, 4 / 3),
        *,
        interpolation: str = "area",
        channels: int = 3,
    ) -> None:
        self.scale, self.ratio = scale, ratio
        super().__init__(output_size, interpolation=interpolation, channels=channels)

    @property
    def get_crop_generator(self) -> CropGenerator:
        return crops.compiled_random_crop

    def _chooser(self) -> ChooseCrops:
        scale = arguments.interval(self, "scale", self.scale)
        ratio = arguments.interval(self, "ratio", self.ratio, above_zero=True)
        return lambda draws, heights, widths: crops.random_crops(draws, heights, widths, scale, ratio)


class CenterCropRGBImageDecoder(ResizedCropRGBImageDecoder):
    """The middle of the image: `ratio` of the height and width of the largest crop with the output's proportions."""

    def __init__(
        self, output_size: Sequence[int], ratio: float, *, interpolation: str = "area", channels: int = 3
    ) -> None:
        self.ratio = ratio
        super().__init__(output_size, interpolation=interpolation, channels=channels)

    @property
    def get_crop_generator(self) -> CropGenerator:
        height, width = _size_and_filter(self)[0]
        divisor = math.gcd(height, width)  # Another resolution of the same proportions compiles nothing.
        return crops.compiled_center_crop((height // divisor, width // divisor))

    def _chooser(self) -> ChooseCrops:
        if not (ratio := arguments.number(self, "ratio", self.ratio, 0, 1)):
            raise arguments.refuse(self, "ratio", self.ratio, "a number above 0, such as 224 / 256")
        size = _size_and_filter(self)[0]
        return lambda draws, heights, widths: crops.centre_crops(heights, widths, ratio, size)


class ResizeRGBImageDecoder(SimpleRGBImageDecoder):
    """The whole image, resized to `output_size`, which is (height, width).

    Args:
        keep_aspect: Fit the image inside the output, in its middle, and pad the rest with `fill` rather than stretch.
        interpolation: As for the decoders that crop.
    """

    def __init__(
        self,
        output_size: Sequence[int],
        keep_aspect: bool = False,
        *,
        fill: ArrayLike = 0,
        interpolation: str = "area",
        channels: int = 3,
    ) -> None:
        super().__init__(channels=channels)
        self.output_size, self.keep_aspect, self.interpolation = output_size, keep_aspect, interpolation
        self.fill = fills.checked(self, "fill", fill)
        _size_and_filter(self)

    def bind(self, state: State, column: Column) -> Step:
        require_images(column)
        (size, interpolation), channels = _size_and_filter(self), checked_channels(self)
        if not self.keep_aspect:
            stretching = Cropping(size, lambda draws, *sizes: Windows(whole_images(*sizes)), interpolation)
            return image_step(state, column, stretching, channels)

        def fit(draws: Draws, heights: np.ndarray, widths: np.ndarray) -> Windows:
            scales = np.minimum(size[0] / heights, size[1] / widths)
            rows, columns = (np.maximum(np.rint(sides * scales), 1).astype(np.int64) for sides in (heights, widths))
            corner = -((size[0] - rows) // 2), -((size[1] - columns) // 2)
            return Windows(whole_images(heights, widths), (rows, columns), corner)

        fill = fills.row(self, self.fill, size[1], State(True, state.device, (*size, channels), np.uint8))
        return image_step(state, column, Cropping(size, fit, interpolation, fill), channels)


def _size_and_filter(decoder: Any) -> tuple[tuple[int, int], int]:
    interpolation = crops.interpolation_code(decoder, decoder.interpolation)
    return arguments.size(decoder, "output_size", decoder.output_size), interpolation


def _is_same_function(first: Any, second: Any) -> bool:
    """A property that defines its function anew on each call should not cost a compilation each epoch."""
    if first is second or getattr(first, "__code__", 1) is not getattr(second, "__code__", 2):
        return first is second
    cells = zip(first.__closure__ or (), second.__closure__ or (), strict=True)
    return all(one.cell_contents is other.cell_contents for one, other in cells)
