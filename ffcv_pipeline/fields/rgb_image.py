"""The field for colour images."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import ConfigError
from ..format.layout import IMAGE_METADATA, LOSSLESS, MODE_JPEG, MODE_RAW
from ..imaging.decoding import orientation_of
from ..imaging.opencv import shrunk_size
from ..imaging.rendering import Rendering, parse_background, parse_range
from . import image_codec, sample
from .base import ARG_TYPE, BuiltinField, Field, ReadValue, SizesOf, decoders_on_demand
from .image_codec import ImageFile, read_image
from .lossless import DecodedJpeg, KeptJpeg, Size, keep_or_decode, stored_value

if TYPE_CHECKING:
    from .decoders import (
        CenterCropRGBImageDecoder,
        RandomResizedCropRGBImageDecoder,
        ResizedCropRGBImageDecoder,
        SimpleRGBImageDecoder,
        get_center_crop,
        get_random_crop,
    )

__all__ = [
    "CenterCropRGBImageDecoder",
    "RGBImageField",
    "RandomResizedCropRGBImageDecoder",
    "ResizedCropRGBImageDecoder",
    "SimpleRGBImageDecoder",
    "get_center_crop",
    "get_random_crop",
]
__getattr__ = decoders_on_demand(__name__, __all__)

IMAGE_MODES = {"jpg": MODE_JPEG, "raw": MODE_RAW}
_WRITE_MODES = ("raw", "jpg", "proportion", "smart", "lossless")
_LONGEST_SIDE = np.iinfo(IMAGE_METADATA["width"]).max


class RGBImageField(BuiltinField):
    """A PIL image, a uint8 array, or the path or the bytes of an image file.

    Greyscale, palette and RGBA images are converted to RGB.

    Args:
        write_mode: "raw" stores pixels and "jpg" a JPEG. "proportion" stores a JPEG with probability
            `compress_probability`, and "smart" does if the pixels would take more than `smart_threshold` bytes.
            "lossless" keeps a baseline JPEG that is given as a path or as bytes, and stores any other image raw. Only
            a JPEG that is shrunk is encoded again.
        max_resolution: Images whose longer side exceeds this are shrunk to it, keeping their shape.
        jpeg_quality: From 1 to 100.
        max_short_side: Images whose shorter side exceeds this are shrunk to it, keeping their shape.
        upright: Whether to turn a photo as its EXIF tag says. By default it is turned, unless the classes are
            ImageNet's. If masks, boxes or keypoints belong to it, there is no default, and such a photo is refused.
        background: The colour under transparent pixels, such as "white", "#808080" or (0, 0, 0). None drops the alpha
            channel.
        pixel_range: The values that become 0 and 255 in images of more than 8 bits, such as (0, 4095). By default
            those of their type, or 0 and 1 for floats; an image that would be black or clipped is then refused.
    """

    metadata_type = IMAGE_METADATA
    _DECODER = "SimpleRGBImageDecoder"
    _POINTER = "data_ptr"
    max_short_side: int | None = None
    upright: bool | None = None
    upright_by_default: bool | None = True
    _rendering = Rendering()

    def __init__(
        self,
        write_mode: str = "raw",
        max_resolution: int | None = None,
        smart_threshold: int | None = None,
        jpeg_quality: int = 90,
        compress_probability: float = 0.5,
        *,
        max_short_side: int | None = None,
        upright: bool | None = None,
        background: str | Sequence[int] | None = "white",
        pixel_range: Sequence[float] | None = None,
    ) -> None:
        if write_mode not in _WRITE_MODES:
            raise ConfigError(f"RGBImageField: write_mode is {write_mode!r}; use one of {', '.join(_WRITE_MODES)}.")
        self.write_mode = write_mode
        self.max_resolution = max_resolution
        self.max_short_side = max_short_side
        self.smart_threshold = smart_threshold
        self.jpeg_quality = int(jpeg_quality)
        self.proportion = compress_probability
        self.upright = upright
        self._rendering = Rendering(
            parse_background(background, "RGBImageField: background"),
            parse_range(pixel_range, "RGBImageField: pixel_range"),
        )
        if max_resolution is not None:
            _check_range("max_resolution", max_resolution, 1, np.inf)
        if max_short_side is not None:
            _check_range("max_short_side", max_short_side, 1, np.inf)
        if write_mode != "raw":
            _check_range("jpeg_quality", self.jpeg_quality, 1, 100)
        if write_mode == "proportion":
            _check_range("compress_probability", compress_probability, 0, 1)

    @staticmethod
    def from_binary(binary: np.ndarray) -> Field:
        return RGBImageField("lossless" if binary.tobytes().startswith(LOSSLESS) else "raw")

    def to_binary(self) -> Any:
        flag = LOSSLESS if getattr(self, "write_mode", None) == "lossless" else b""
        return np.frombuffer(bytearray(flag.ljust(ARG_TYPE.itemsize, b"\0")), ARG_TYPE)[0]

    def _members(self) -> tuple[str, ...]:
        return IMAGE_METADATA.names or ()

    def with_default(self, upright: bool | None) -> RGBImageField:
        """A copy for one dataset. `upright` applies unless the user has chosen, and None refuses a turned photo."""
        field = copy.copy(self)
        field.upright_by_default = upright
        return field

    def shrunk_size(self, size: Size) -> Size:
        return shrunk_size(size, self.max_resolution, self.max_short_side)

    def to_rgb(self, value: Any) -> np.ndarray:
        """The value's pixels, before they are shrunk."""
        return image_codec.to_rgb(value, self._rendering, self._turns)

    @property
    def _turns(self) -> bool | None:
        return self.upright_by_default if self.upright is None else self.upright

    def prepare(self, value: Any) -> KeptJpeg | DecodedJpeg | np.ndarray:
        """What `serialise` takes without more decoding. Its `shape` starts with the upright size before shrinking."""
        if isinstance(value, KeptJpeg | DecodedJpeg):
            return value
        if self.write_mode == "lossless" and isinstance(value, str | os.PathLike):
            value = image_codec.read_file(value)
        if self.write_mode != "lossless" or not isinstance(value, ImageFile | bytes | bytearray | memoryview):
            return self.to_rgb(value)
        data = value.data if isinstance(value, ImageFile) else bytes(value)
        return keep_or_decode(
            data,
            self.shrunk_size,
            lambda size: image_codec.orientation_to_apply(orientation_of(data), self._turns),
            lambda: self.to_rgb(value),
        )

    def serialise(self, value: Any) -> tuple[tuple[int, int, int, int], np.ndarray]:
        image = self.prepare(value)
        if isinstance(image, KeptJpeg):
            return (MODE_JPEG, image.stored[1], image.stored[0], 0), image.value
        whole = np.ascontiguousarray(image.pixels) if isinstance(image, DecodedJpeg) else image
        pixels = image_codec.shrink(whole, self.max_resolution, self.max_short_side)
        height, width, _ = pixels.shape
        if max(height, width) > _LONGEST_SIDE:
            raise ValueError(f"{width} x {height} pixels is over {_LONGEST_SIDE:,} a side. Set a maximum resolution")
        if isinstance(image, DecodedJpeg) and pixels is not whole:
            jpeg = image_codec.encode_jpeg(pixels, self.jpeg_quality)
            return (MODE_JPEG, width, height, 0), stored_value(jpeg.tobytes())
        if self._compresses(pixels):
            return (MODE_JPEG, width, height, 0), image_codec.encode_jpeg(pixels, self.jpeg_quality)
        return (MODE_RAW, width, height, 0), pixels.reshape(-1)

    def _compresses(self, pixels: np.ndarray) -> bool:
        if self.write_mode == "proportion":
            return sample.uniform() < self.proportion
        if self.write_mode == "smart":
            return self.smart_threshold is not None and pixels.nbytes > self.smart_threshold
        return self.write_mode == "jpg"

    def deserialise(self, row: Any, read_value: ReadValue) -> np.ndarray:
        return read_image(row, read_value(row["data_ptr"]))

    def faults(self, column: np.ndarray, sizes_of: SizesOf, file_size: int) -> dict[str, np.ndarray]:
        stored = sizes_of(column["data_ptr"])
        raw_size = column["height"].astype(np.int64)
        raw_size *= column["width"]
        raw_size *= 3
        return {
            "an unknown mode": column["mode"] > MODE_RAW,
            "a side of no pixels": raw_size == 0,
            "a pointer that is not in the allocation table": stored <= 0,
            "a size that does not match its stored pixels": (column["mode"] == MODE_RAW) & (stored != raw_size),
        }


def _check_range(name: str, value: Any, low: float, high: float) -> None:
    if not isinstance(value, Real) or not low <= float(value) <= high:
        wanted = f"from {low} to {high}" if np.isfinite(high) else f"of at least {low}"
        raise ConfigError(f"RGBImageField: {name} is {value!r}; give a number {wanted}.")
