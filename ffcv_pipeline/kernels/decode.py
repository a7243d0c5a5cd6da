"""The kernels that start a pipeline: from a stored value to one sample of a batch."""

from typing import NamedTuple

import numpy as np

from .._jit import Span, address_of, carve, clear, copy, inline, routine, span_at
from .jpeg.header import carve_header, parse_header
from .jpeg.huffman import carve_lanes, forget_tables
from .jpeg.idct import Planes
from .jpeg.region import decode_region
from .jpeg.sampling import GREY, McuRange, frame_of, mcus_under
from .jpeg.starts import Jpeg, find_starts
from .resize.bands import BAND, carve_band, resize_grey, resize_planes, resize_rgb
from .resize.filters import Filter, build_chroma_filter, build_filter, carve_chroma_filter, carve_filter, choose_kind
from .sample import CACHE_SIZE, DAMAGED, DONE, UNSUPPORTED, Image, sample_kernel
from .simd.bits import variable

VALUE = np.dtype([("address", np.int64), ("size", np.int64)], align=True)
# The caller guarantees that a crop is not empty and lies in its image, and that a raw image has all its bytes.
_CROP_FIELDS = ("top", "left", "height", "width", "interpolation", "mirror")
CROP = np.dtype([(name, np.int64) for name in _CROP_FIELDS], align=True)
# `orientation` is a JPEG's EXIF tag, or 0. The image's size and the crop are those of the upright image.
# `allows_excess` lets bytes lie between an MCU and a marker, which is harmless in a photo and damage in our own JPEGs.
_IMAGE_FIELDS = ("address", "size", "is_raw", "image_height", "image_width")
STORED_IMAGE = np.dtype(
    [(name, np.int64) for name in (*_IMAGE_FIELDS, *_CROP_FIELDS, "orientation", "allows_excess")], align=True
)
# A larger crop is decoded and resized in strips, which bounds a worker's memory and stays nearer to the core.
MAX_STRIP_BYTES = 4 << 20
_REVERSES_ROWS, _REVERSES_COLUMNS = sum(1 << tag for tag in (3, 4, 7, 8)), sum(1 << tag for tag in (2, 3, 6, 7))


class Crop(NamedTuple):
    """The margins are what the filter reads but the result leaves out, at both ends of an axis, in pixels."""

    top: int
    left: int
    height: int
    width: int
    interpolation: int
    mirror: bool
    row_margins: tuple[float, float]
    column_margins: tuple[float, float]


@sample_kernel(VALUE)
def copy_value(source: Image, target: Image, value: np.record, constants: Span, scratch: Span) -> int:
    """The value's bytes, padded with zeros."""
    size = min(value.size, len(target.data))
    copy(target.data, span_at(value.address, np.uint8, size), size)
    clear(target.data + size, len(target.data) - size)
    return DONE


@sample_kernel(STORED_IMAGE)
def decode_image(
    source: Image, target: Image, stored: np.record, constants: Span, scratch: Span, workspace: np.record
) -> int:
    """Decode, crop, resize and mirror."""
    if stored.is_raw:
        return resize_raw(stored_image(stored), target, crop_of(stored), scratch)
    return decode_jpeg(stored, crop_of(stored), target, scratch, workspace)


@sample_kernel(CROP)
def resize_crop(source: Image, target: Image, crop: np.record, constants: Span, scratch: Span) -> int:
    """Crop, resize and mirror an RGB image."""
    return resize_raw(source, target, crop_of(crop), scratch)


@inline
def stored_image(stored: np.record) -> Image:
    return Image(span_at(stored.address, np.uint8, stored.size), stored.image_height, stored.image_width, variable(3))


@inline
def crop_of(record: np.record) -> Crop:
    mirror, none = record.mirror != 0, (0.0, 0.0)
    return Crop(record.top, record.left, record.height, record.width, record.interpolation, mirror, none, none)


@inline
def make_filters(crop: Crop, top: int, left: int, target: Image, space: Span) -> tuple[Filter, Filter, Span]:
    """The filters down and across a crop that starts at `top` and `left`. The caller checks the space that is left."""
    kind = choose_kind(crop.interpolation, crop.height, crop.width, target.height, target.width)
    (above, below), (before, after) = crop.row_margins, crop.column_margins
    down, space = carve_filter(space, kind, crop.height, target.height, above + below)
    across, space = carve_filter(space, kind, crop.width, target.width, before + after)
    if len(space) >= 0:
        build_filter(down, kind, top, crop.height, above, below)
        build_filter(across, kind, left, crop.width, before, after)
    return down, across, space


@routine
def resize_raw(source: Image, target: Image, crop: Crop, space: Span) -> int:
    """Both images have one channel, or both have three."""
    channels, stride = source.channels, source.channels * source.width
    corner = source.data + (crop.top * stride + channels * crop.left)
    has_margins = crop.row_margins != (0.0, 0.0) or crop.column_margins != (0.0, 0.0)
    if crop.height == target.height and crop.width == target.width and not (crop.mirror or has_margins):
        if crop.width == source.width:
            copy(target.data, corner, crop.height * stride)
            return DONE
        for y in range(target.height):
            copy(target.data + channels * y * target.width, corner + y * stride, channels * target.width)
        return DONE
    down, across, space = make_filters(crop, variable(0), variable(0), target, space)
    band, space = carve_band(space, channels * crop.width, target.width)
    if len(space) < 0:
        return len(space)
    if channels == 1:
        resize_grey(corner, stride, crop.width, down, across, crop.mirror, band, target)
    else:
        resize_rgb(corner, stride, crop.width, down, across, crop.mirror, band, target)
    return DONE


@inline
def decode_jpeg(stored: np.record, crop: Crop, target: Image, space: Span, workspace: np.record) -> int:
    """The crop is decoded and resized as it is stored, and turned upright at the output's size."""
    jpeg, tag = stored_image(stored), stored.orientation & 15
    reverses_rows, reverses_columns, swaps = _REVERSES_ROWS >> tag & 1, _REVERSES_COLUMNS >> tag & 1, 5 <= tag <= 8
    top = jpeg.height - crop.top - crop.height if reverses_rows else crop.top
    left = jpeg.width - crop.left - crop.width if reverses_columns else crop.left
    rows = crop.row_margins[::-1] if reverses_rows else crop.row_margins
    columns = crop.column_margins[::-1] if reverses_columns else crop.column_margins
    mirror, is_turned = crop.mirror != bool(reverses_columns), swaps or reverses_rows != 0
    padding = -address_of(space) & 63  # The scan's tables rely on their alignment.
    space = span_at(address_of(space) + padding, np.uint8, len(space) - padding)
    room, space = carve(space, np.uint8, len(target.data) if is_turned else 0)
    if swaps:
        jpeg = Image(jpeg.data, jpeg.width, jpeg.height, jpeg.channels)
        crop = Crop(left, top, crop.width, crop.height, crop.interpolation, not swaps, columns, rows)
        resized = Image(room, target.width, target.height, target.channels)
    else:
        crop = Crop(top, left, crop.height, crop.width, crop.interpolation, mirror and not is_turned, rows, columns)
        resized = Image(room if is_turned else target.data, target.height, target.width, target.channels)
    result = _decode_crop(jpeg, crop, stored.allows_excess != 0, resized, space, workspace)
    if result == DONE and is_turned:
        _turn(resized, target, swaps, reverses_rows != 0, mirror)
    return result


@inline
def _turn(source: Image, target: Image, swaps: bool, reverses_rows: bool, reverses_columns: bool) -> None:
    channels = target.channels
    down, across = (channels, source.width * channels) if swaps else (source.width * channels, channels)
    corner = (target.height - 1) * down * reverses_rows + (target.width - 1) * across * reverses_columns
    down, across = -down if reverses_rows else down, -across if reverses_columns else across
    for y in range(target.height):
        for x in range(target.width):
            at, to = corner + y * down + x * across, (y * target.width + x) * channels
            target.data[to] = source.data[at]
            if channels == 3:
                target.data[to + 1], target.data[to + 2] = source.data[at + 1], source.data[at + 2]


@routine
def _decode_crop(
    image: Image, crop: Crop, allows_excess: bool, target: Image, space: Span, workspace: np.record
) -> int:
    header, space = carve_header(space)
    lane_space = span_at(workspace.cache, np.uint8, CACHE_SIZE)
    if not workspace.cache:
        lane_space, space = carve(space, np.uint8, CACHE_SIZE)
    if len(space) < 0:
        return len(space)
    lanes = carve_lanes(lane_space)[0]
    if not workspace.cache:
        forget_tables(lanes)
    scan_start, interval, sampling = parse_header(image.data, image.height, image.width, header)
    if scan_start == 0:
        return UNSUPPORTED
    frame = frame_of(sampling, image.height, image.width)
    jpeg = Jpeg(header, frame, image.data + scan_start, interval, allows_excess)
    if frame.mcus * frame.mcu_blocks > 4 * len(jpeg.scan):  # A block has at least two bits.
        return DAMAGED
    top, bottom, chroma_height = mcus_under(crop.top, crop.height, image.height, frame.mcu_height)
    left, right, chroma_width = mcus_under(crop.left, crop.width, image.width, frame.mcu_width)
    result, starts, space = find_starts(jpeg, (bottom - 1) * frame.columns + right, lanes.lookups, space, workspace)
    if result != DONE:
        return result

    has_chroma = sampling != GREY and target.channels == 3
    width, chroma_row = (right - left) * frame.mcu_width, (right - left) * 16 * has_chroma
    stride = ((max(width, chroma_row) + 63) // 64 | 1) * 64  # An odd number of cache lines, as for a band.
    corner = crop.top - top * frame.mcu_height, crop.left - left * frame.mcu_width
    down, across, space = make_filters(crop, corner[0], corner[1], target, space)
    chroma_down, space = _make_chroma_filter(down, frame.mcu_height, chroma_height, space)
    chroma_across, space = _make_chroma_filter(across, frame.mcu_width, chroma_width, space)
    band, space = carve_band(space, max(width, chroma_row), target.width)
    if len(space) < 0:
        return len(space)

    strips = (bottom - top) * (frame.mcu_height + 8 * has_chroma) * stride // MAX_STRIP_BYTES + 1
    # Whole bands, unless even one band would take more than twice the bytes.
    strip_height = max(target.height // (strips * BAND) * BAND, min(2 * target.height // strips, BAND), 1)
    strip_height = target.height if strips == 1 else strip_height
    row_size = target.width * target.channels
    for y in range(0, target.height, strip_height):
        rows = min(strip_height, target.height - y)
        luma_rows, chroma_rows = _part_of(down, y, rows), _part_of(chroma_down, y, rows)
        first, after = 0, bottom - top
        if strips > 1:
            first, after = _move_to_strip(luma_rows, chroma_rows, frame.mcu_height)
        luma, rest = carve(space, np.uint8, (after - first) * frame.mcu_height * stride)
        chroma, rest = carve(rest, np.uint8, (after - first) * 8 * stride * has_chroma)
        planes, region = Planes(luma, chroma, stride), McuRange(top + first, left, top + after, right)
        result = decode_region(jpeg, starts, region, planes, lane_space, rest)
        if result != DONE:
            return result
        strip = Image(target.data + y * row_size, rows, target.width, target.channels)
        if has_chroma:
            filters = luma_rows, across, chroma_rows, chroma_across
            resize_planes(planes, width, chroma_row, filters, crop.mirror, band, strip)
        else:
            resize_grey(luma, stride, width, luma_rows, across, crop.mirror, band, strip)
    return DONE


@inline
def _make_chroma_filter(luma: Filter, mcu_size: int, length: int, space: Span) -> tuple[Filter, Span]:
    if mcu_size == 8:  # Chroma has as many samples as luma along this axis.
        return luma, space
    taps, space = carve_chroma_filter(space, luma, length)
    if len(space) >= 0:
        build_chroma_filter(taps, luma, length)
    return taps, space


@inline
def _part_of(taps: Filter, start: int, outputs: int) -> Filter:
    return Filter(
        span_at(address_of(taps.first + start), np.int32, outputs), taps.shares + start * taps.steps, taps.steps
    )


@inline
def _move_to_strip(luma: Filter, chroma: Filter, mcu_height: int) -> tuple[int, int]:
    """The rows of MCUs that the filters read. Afterwards the filters count from the first of those."""
    last = len(luma.first) - 1
    first = min(luma.first[0] // mcu_height, chroma.first[0] // 8)
    after = max((luma.first[last] + luma.steps) // mcu_height, (chroma.first[last] + chroma.steps) // 8) + 1
    for y in range(last + 1):
        luma.first[y] -= first * mcu_height
        if mcu_height > 8:  # Otherwise the two are one filter.
            chroma.first[y] -= first * 8
    return first, after
