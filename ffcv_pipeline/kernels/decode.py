"""The kernels that start a pipeline: from a stored value to one sample of a batch."""

import numpy as np

from .._jit import Span, carve, clear, copy, inline, routine, span_at
from .jpeg.idct import MCU_SIZE, McuRange, Planes
from .jpeg.region import decode_region
from .resize.bands import carve_band, resize_planes, resize_rgb
from .resize.filters import Filter, build_chroma_filter, build_filter, carve_chroma_filter, carve_filter, choose_kind
from .sample import DONE, UNSUPPORTED, Image, sample_kernel

VALUE = np.dtype([("address", np.int64), ("size", np.int64)], align=True)
# The caller guarantees that a crop is not empty and lies in its image, and that a raw image has all its bytes.
_CROP_FIELDS = ("top", "left", "height", "width", "interpolation", "mirror")
CROP = np.dtype([(name, np.int64) for name in _CROP_FIELDS], align=True)
STORED_IMAGE = np.dtype(
    [(name, np.int64) for name in ("address", "size", "is_raw", "image_height", "image_width", *_CROP_FIELDS)],
    align=True,
)
MIN_JPEG_WIDTH = 5  # Below this libjpeg doubles chroma in another way.


@sample_kernel(VALUE)
def copy_value(source: Image, target: Image, value: np.record, constants: Span, scratch: Span) -> int:
    """The value's bytes, padded with zeros."""
    size = min(value.size, len(target.data))
    copy(target.data, span_at(value.address, np.uint8, size), size)
    clear(target.data + size, len(target.data) - size)
    return DONE


@sample_kernel(STORED_IMAGE)
def decode_image(source: Image, target: Image, stored: np.record, constants: Span, scratch: Span) -> int:
    """Decode, crop, resize and mirror."""
    image = Image(span_at(stored.address, np.uint8, stored.size), stored.image_height, stored.image_width, 3)
    return decode_rgb(image, target, stored, scratch)


@sample_kernel(CROP)
def resize_crop(source: Image, target: Image, crop: np.record, constants: Span, scratch: Span) -> int:
    """Crop, resize and mirror an RGB image."""
    return resize_raw(source, target, crop, scratch)


@inline
def make_filters(crop: np.record, top: int, left: int, target: Image, space: Span) -> tuple[Filter, Filter, Span]:
    """The filters down and across a crop that starts at `top` and `left`. The caller checks the space that is left."""
    kind = choose_kind(crop.interpolation, crop.height, crop.width, target.height, target.width)
    down, space = carve_filter(space, kind, crop.height, target.height)
    across, space = carve_filter(space, kind, crop.width, target.width)
    if len(space) >= 0:
        build_filter(down, kind, top, crop.height)
        build_filter(across, kind, left, crop.width)
    return down, across, space


@routine
def resize_raw(source: Image, target: Image, crop: np.record, space: Span) -> int:
    stride = 3 * source.width
    corner = source.data + (crop.top * stride + 3 * crop.left)
    if crop.height == target.height and crop.width == target.width and not crop.mirror:
        if crop.width == source.width:
            copy(target.data, corner, crop.height * stride)
            return DONE
        for y in range(target.height):
            copy(target.data + 3 * y * target.width, corner + y * stride, 3 * target.width)
        return DONE
    down, across, space = make_filters(crop, 0, 0, target, space)
    band, space = carve_band(space, 3 * crop.width, target.width)
    if len(space) < 0:
        return len(space)
    resize_rgb(corner, stride, crop.width, down, across, crop.mirror != 0, band, target)
    return DONE


@inline
def mcus_under(start: int, length: int, image_length: int) -> tuple[int, int, int]:
    """The MCUs along one axis that a crop and its neighbouring chroma lie in, and the chroma samples that they hold."""
    first = max(start - 1, 0) // MCU_SIZE
    after = (min(start + length + 1, image_length) + MCU_SIZE - 1) // MCU_SIZE
    return first, after, (min(after * MCU_SIZE, image_length) + 1 - first * MCU_SIZE) // 2


@inline
def decode_under(jpeg: Image, crop: np.record, with_chroma: bool, space: Span) -> tuple[int, Planes, int, int, Span]:
    """Decode the MCUs under a crop. Returns a kernel's result, the planes, the crop's corner and the space left."""
    top, bottom, _ = mcus_under(crop.top, crop.height, jpeg.height)
    left, right, _ = mcus_under(crop.left, crop.width, jpeg.width)
    height, width = (bottom - top) * MCU_SIZE, (right - left) * MCU_SIZE
    stride = ((width + 63) // 64 | 1) * 64  # An odd number of cache lines, as for a band.
    luma, space = carve(space, np.uint8, height * stride)
    chroma, space = carve(space, np.uint8, height // 2 * stride if with_chroma else 0)
    planes, result = Planes(luma, chroma, stride), UNSUPPORTED
    if jpeg.width >= MIN_JPEG_WIDTH:
        result = decode_region(jpeg.data, jpeg.height, jpeg.width, McuRange(top, left, bottom, right), planes, space)
    return result, planes, crop.top - top * MCU_SIZE, crop.left - left * MCU_SIZE, space


@inline
def decode_rgb(jpeg: Image, target: Image, crop: np.record, space: Span) -> int:
    if crop.is_raw:
        return resize_raw(jpeg, target, crop, space)
    result, planes, top, left, space = decode_under(jpeg, crop, True, space)
    if result != DONE:
        return result
    chroma_height = mcus_under(crop.top, crop.height, jpeg.height)[2]
    first, after, chroma_width = mcus_under(crop.left, crop.width, jpeg.width)
    width = (after - first) * MCU_SIZE
    down, across, space = make_filters(crop, top, left, target, space)
    chroma_down, space = carve_chroma_filter(space, down, chroma_height)
    chroma_across, space = carve_chroma_filter(space, across, chroma_width)
    band, space = carve_band(space, width, target.width)
    if len(space) < 0:
        return len(space)
    build_chroma_filter(chroma_down, down, chroma_height)
    build_chroma_filter(chroma_across, across, chroma_width)
    resize_planes(planes, width, down, across, chroma_down, chroma_across, crop.mirror != 0, band, target)
    return DONE
