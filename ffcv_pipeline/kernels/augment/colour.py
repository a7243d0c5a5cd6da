"""Colour adjustments of RGB bytes, and the kernel that applies a list of them. All work in place as well."""

import numpy as np

from ..._jit import Span, carve, copy, inline, routine, view
from ..sample import DONE, Image, sample_kernel
from ..simd import Vector, convert, multiply_q15, splat
from ..simd.lanes import (
    load_within,
    maximum,
    merge_channels,
    minimum,
    split_channels,
    store_within,
    sum_of_lanes,
    where_equal,
)
from .tone import TABLES_SIZE, apply_tables, blend_tables, solarize_tables

# The amount is a factor, except for HUE (turns of the colour wheel) and SOLARIZE (a threshold).
IDENTITY, BRIGHTNESS, CONTRAST, SATURATION, HUE, SOLARIZE = range(6)
# A kernel's constants are pairs of float64, an operation and its amount. A sample takes `count` from pair `first`.
OPERATIONS = np.dtype([("first", np.int64), ("count", np.int64)], align=True)
_PIXELS = 16
_BLOCK = 3 * _PIXELS
_HUE_FRACTION = 4  # Two turns of the wheel, 12 x 255, then just fit in 16 bits.


@sample_kernel(OPERATIONS)
def adjust_colours(source: Image, target: Image, chosen: np.record, constants: Span, scratch: Span) -> int:
    tables, scratch = carve(scratch, np.uint8, TABLES_SIZE)
    if len(scratch) < 0:
        return len(scratch)
    pixels, is_written = source.data, False
    for index in range(chosen.count):
        operation, amount = read_operation(constants, chosen.first + index)
        if operation == HUE:
            _turn_hue(pixels, target.data, amount)
        elif operation != IDENTITY:
            adjust_colour(pixels, target.data, operation, amount, tables)
        else:
            continue
        pixels, is_written = target.data, True
    if not is_written:
        copy(target.data, source.data, len(source.data))
    return DONE


@inline
def read_operation(constants: Span, index: int) -> tuple[int, float]:
    pairs = view(constants, np.float64)
    return int(pairs[2 * index]), pairs[2 * index + 1]


@inline
def adjust_colour(source: Span, target: Span, operation: int, amount: float, tables: Span) -> None:
    """Brightness, contrast, saturation or solarisation."""
    if operation == SATURATION:
        _saturate(source, target, amount)
        return
    if operation == SOLARIZE:
        solarize_tables(tables, amount)
    else:
        blend_tables(tables, amount, _mean_grey(source) if operation == CONTRAST else 0.0)
    apply_tables(source, target, tables)


@inline
def to_bytes(values: Vector) -> Vector:
    """Floats, clamped and rounded down."""
    return convert(convert(minimum(maximum(values, 0), 255), np.int32), np.uint8)


@inline
def _float_channels(source: Span, at: int) -> tuple[Vector, Vector, Vector]:
    red, green, blue = split_channels(load_within(source, at, _BLOCK))
    return convert(red, np.float32), convert(green, np.float32), convert(blue, np.float32)


@inline
def _grey(red: Vector, green: Vector, blue: Vector) -> Vector:
    """ITU-R BT.601 luma, with torchvision's digits, rounded down."""
    return convert(red * 0.2989 + green * 0.587 + blue * 0.114, np.int32)


@routine
def _mean_grey(source: Span) -> float:
    totals = splat(0, np.int64, _PIXELS)
    for at in range(0, len(source), _BLOCK):
        red, green, blue = _float_channels(source, at)
        totals += convert(_grey(red, green, blue), np.int64)
    return sum_of_lanes(totals) / (len(source) // 3)


@routine
def _saturate(source: Span, target: Span, factor: float) -> None:
    for at in range(0, len(source), _BLOCK):
        red, green, blue = _float_channels(source, at)
        grey = convert(_grey(red, green, blue), np.float32) * (1 - factor)
        red, green, blue = red * factor + grey, green * factor + grey, blue * factor + grey
        store_within(target, at, merge_channels(to_bytes(red), to_bytes(green), to_bytes(blue)))


@inline
def _widen(channel: Vector) -> Vector:
    return convert(channel, np.uint16) << _HUE_FRACTION


@inline
def _wrap(angle: Vector, turn: Vector) -> Vector:
    """For less than two turns. Below one, the unsigned difference wraps round and is the larger."""
    return minimum(angle, angle - turn)


@inline
def _channel_at(angle: Vector, value: Vector, chroma: Vector, turn: Vector) -> Vector:
    """A channel falls by `chroma` over the first sixth of the wheel, and rises again over the fourth."""
    angle = convert(_wrap(angle, turn), np.int16)
    sixth = convert(chroma, np.int16)
    level = convert(value, np.int16) - maximum(minimum(minimum(angle, (sixth << 2) - angle), sixth), 0)
    return convert(level + (level >> 8) >> _HUE_FRACTION, np.uint8)  # Torchvision scales by 256 / 255, then truncates.


@routine
def _turn_hue(source: Span, target: Span, turns: float) -> None:
    """HSV's hue, measured so that a sixth of the wheel is the pixel's chroma. Then nothing needs dividing."""
    fraction = int(turns * 32768 + 32768.5) & 32767
    for at in range(0, len(source), _BLOCK):
        channels = split_channels(load_within(source, at, _BLOCK))
        red, green, blue = _widen(channels[0]), _widen(channels[1]), _widen(channels[2])
        value = maximum(maximum(red, green), blue)
        chroma = value - minimum(minimum(red, green), blue)
        turn = chroma * 6
        hue = where_equal(value, green, chroma * 2 + blue - red, chroma * 4 + red - green)
        hue = _wrap(where_equal(value, red, turn + green - blue, hue), turn)
        hue = _wrap(hue + convert(multiply_q15(convert(turn, np.int16), fraction), np.uint16), turn)
        new_red = _channel_at(hue + chroma * 5, value, chroma, turn)
        new_green = _channel_at(hue + chroma * 3, value, chroma, turn)
        store_within(target, at, merge_channels(new_red, new_green, _channel_at(hue + chroma, value, chroma, turn)))


@sample_kernel()
def to_grey(source: Image, target: Image, parameters: np.record, constants: Span, scratch: Span) -> int:
    """Pillow's luma, in the target's one or three channels."""
    for at in range(0, len(source.data), _BLOCK):
        red, green, blue = split_channels(load_within(source.data, at, _BLOCK))
        total = convert(red, np.int32) * 19595 + convert(green, np.int32) * 38470 + convert(blue, np.int32) * 7471
        grey = convert(total + (1 << 15) >> 16, np.uint8)
        if target.channels == 1:
            store_within(target.data, at // 3, grey)
        else:
            store_within(target.data, at, merge_channels(grey, grey, grey))
    return DONE


@sample_kernel(np.dtype([(name, np.int64) for name in ("red", "green", "blue")]))
def permute_channels(source: Image, target: Image, order: np.record, constants: Span, scratch: Span) -> int:
    """`order` has the source's channel for each of the target's. It works in place."""
    for at in range(0, len(source.data), 3):
        red, green, blue = source.data[at + order.red], source.data[at + order.green], source.data[at + order.blue]
        target.data[at], target.data[at + 1], target.data[at + 2] = red, green, blue
    return DONE
