"""Decoders of images. All three are one kernel, given different crops."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..errors import DatasetError, PipelineError
from ..format.layout import MODE_RAW
from ..kernels import filters
from ..kernels.decode import decode_image
from ..kernels.sample import UNSUPPORTED
from ..pipeline import Compiler, State, _arguments, _crops
from ..pipeline._builtin import SampleOperation
from ..pipeline._context import Context
from ..pipeline._crops import Crops
from ..pipeline._draws import Draws
from ..pipeline._numba_state import seed_numba
from ..pipeline._program import Call
from ._value_decoders import has_members, locate, require_field
from .rgb_image import RGBImageField

CropGenerator = Callable[[int, int, Any, Any], tuple[int, int, int, int]]


class SimpleRGBImageDecoder(SampleOperation):
    """Gives whole images, as uint8 of shape (batch, height, width, 3). All images must have one size."""

    _is_decoder = _reads_storage = _can_mirror = True
    _kernel = decode_image
    _filter = filters.AREA

    def _declare(self, state: State) -> State:
        require_field(self, has_members(self.metadata, "mode", "width", "height", "data_ptr"))
        return replace(state, jit_mode=True, shape=(*self._size(), 3), dtype=np.dtype(np.uint8))

    def _size(self) -> tuple[int, int]:
        heights, widths = self.metadata["height"], self.metadata["width"]
        if (heights != heights[0]).any() or (widths != widths[0]).any():
            raise PipelineError(
                f"the images differ in size ({widths.min()} to {widths.max()} pixels wide, {heights.min()} to "
                f"{heights.max()} high), so they need a decoder that crops and resizes them: "
                "RandomResizedCropRGBImageDecoder or CenterCropRGBImageDecoder"
            )
        return int(heights[0]), int(widths[0])

    def _choose_crops(self, draws: Draws, heights: np.ndarray, widths: np.ndarray) -> Crops:
        return np.zeros_like(heights), np.zeros_like(widths), heights, widths

    def _draw(self, parameters: np.ndarray, context: Context) -> None:
        assert context.tables is not None
        ids, table = context.ids, self.metadata  # Gathering whole rows is slower than a column at a time.
        heights, widths = table["height"][ids].astype(np.int64), table["width"][ids].astype(np.int64)
        pointers, is_raw, areas = table["data_ptr"][ids], table["mode"][ids] == MODE_RAW, heights * widths
        sizes = np.where(is_raw, areas * 3, context.tables.allocations.sizes_for_batch(pointers, ids))
        locate(parameters, pointers, np.where(areas > 0, sizes, -1), context)
        parameters["is_raw"], parameters["image_height"], parameters["image_width"] = is_raw, heights, widths
        crops = self._choose_crops(context.draws, heights, widths)
        parameters["top"], parameters["left"], parameters["height"], parameters["width"] = crops
        parameters["interpolation"] = self._filter

    def _call(self, context: Context, batch: np.ndarray | None) -> Call:
        call = super()._call(context, batch)
        return call._replace(recover=partial(self._decode_with_opencv, call.parameters, context))

    def _decode_with_opencv(self, parameters: np.ndarray, context: Context, slot: int, result: int) -> np.ndarray:
        """Turn a JPEG that the kernel does not cover into a raw image, which it does."""
        tables, sample = context.tables, int(context.ids[slot])
        assert tables is not None
        try:
            if result != UNSUPPORTED:
                raise ValueError("its JPEG is damaged")
            pixels = np.ascontiguousarray(RGBImageField()._deserialise(self.metadata[sample], tables))
        except DatasetError:
            raise
        except ValueError as error:
            raise tables.sample_error(sample, f"cannot be decoded: {error}") from None
        stored = parameters[slot]
        assert pixels.shape == (stored["image_height"], stored["image_width"], 3)
        stored["address"], stored["size"], stored["is_raw"] = pixels.ctypes.data, pixels.size, True
        return pixels


class ResizedCropRGBImageDecoder(SimpleRGBImageDecoder):
    """The base of the decoders that crop. Its attributes may be assigned between epochs.

    Args:
        output_size: (height, width).
        interpolation: "area" averages when both sides shrink and is bilinear otherwise. "bilinear" and "bicubic" are
            antialiased, as in Pillow.
    """

    scale: Any = None
    ratio: Any = None
    interpolation = "area"

    def __init__(self, output_size: Sequence[int], *, interpolation: str = "area") -> None:
        self.output_size, self.interpolation = output_size, interpolation
        self._size()

    @property
    def get_crop_generator(self) -> CropGenerator:
        """Override this to give `f(height, width, scale, ratio) -> (top, left, height, width)`, for Numba."""
        raise PipelineError(f"{type(self).__name__} must override the property get_crop_generator")

    def _size(self) -> tuple[int, int]:
        self._filter = _crops.interpolation_code(self, self.interpolation)
        return _arguments.size(self, "output_size", self.output_size)

    def _calls_user_code(self) -> bool:
        builtin = (RandomResizedCropRGBImageDecoder, CenterCropRGBImageDecoder)
        return not any(type(self).get_crop_generator is cls.get_crop_generator for cls in builtin)

    def _declare(self, state: State) -> State:
        if self._calls_user_code():
            function = self.get_crop_generator
            known = getattr(self, "_generator_source", None)
            if known is None or not _is_same_function(function, known):
                self._generator_source, self._generator = function, Compiler.compile(function)
        return super()._declare(state)

    def _choose_crops(self, draws: Draws, heights: np.ndarray, widths: np.ndarray) -> Crops:
        scale, ratio = (np.array(x) if isinstance(x, tuple | list) else x for x in (self.scale, self.ratio))
        crops = np.empty((len(heights), 4), np.int64)
        seeds = (draws.bits() >> np.uint64(32)).tolist()
        for crop, height, width, seed in zip(crops, heights.tolist(), widths.tolist(), seeds, strict=True):
            seed_numba(seed)
            crop[:] = top, left, crop_height, crop_width = self._generator(height, width, scale, ratio)
            if min(top, left) < 0 or crop[2:].min() < 1 or top + crop_height > height or left + crop_width > width:
                raise PipelineError(
                    f"get_crop_generator chose (top, left, height, width) = {tuple(crop.tolist())}, which is not "
                    f"inside an image {height} high and {width} wide"
                )
        return crops[:, 0], crops[:, 1], crops[:, 2], crops[:, 3]


class RandomResizedCropRGBImageDecoder(ResizedCropRGBImageDecoder):
    """A crop drawn as by torchvision's RandomResizedCrop: `scale` bounds its share of the area, `ratio` its shape."""

    def __init__(
        self,
        output_size: Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (0.75, 4 / 3),
        *,
        interpolation: str = "area",
    ) -> None:
        self.scale, self.ratio = scale, ratio
        super().__init__(output_size, interpolation=interpolation)

    @property
    def get_crop_generator(self) -> CropGenerator:
        return _crops.one_random_crop

    def _size(self) -> tuple[int, int]:
        if not self._calls_user_code():
            self._scale = _arguments.interval(self, "scale", self.scale)
            self._ratio = _arguments.interval(self, "ratio", self.ratio, above_zero=True)
        return super()._size()

    def _choose_crops(self, draws: Draws, heights: np.ndarray, widths: np.ndarray) -> Crops:
        if self._calls_user_code():
            return super()._choose_crops(draws, heights, widths)
        return _crops.random_crops(draws, heights, widths, self._scale, self._ratio)


class CenterCropRGBImageDecoder(ResizedCropRGBImageDecoder):
    """The central square whose side is `ratio` times the image's shorter side."""

    def __init__(self, output_size: Sequence[int], ratio: float, *, interpolation: str = "area") -> None:
        self.ratio = ratio
        super().__init__(output_size, interpolation=interpolation)

    @property
    def get_crop_generator(self) -> CropGenerator:
        return _crops.one_centre_crop

    def _size(self) -> tuple[int, int]:
        if not self._calls_user_code() and _arguments.number(self, "ratio", self.ratio, 0, 1) == 0:
            raise _arguments.refuse(self, "ratio", self.ratio, "a number above 0, such as 224 / 256")
        return super()._size()

    def _choose_crops(self, draws: Draws, heights: np.ndarray, widths: np.ndarray) -> Crops:
        if self._calls_user_code():
            return super()._choose_crops(draws, heights, widths)
        return _crops.centre_crops(heights, widths, float(self.ratio))


def _is_same_function(first: Any, second: Any) -> bool:
    """A property that defines its function anew on each call should not cost a compilation each epoch."""
    if first is second or getattr(first, "__code__", 1) is not getattr(second, "__code__", 2):
        return first is second
    cells = zip(first.__closure__ or (), second.__closure__ or (), strict=True)
    return all(one.cell_contents is other.cell_contents for one, other in cells)
