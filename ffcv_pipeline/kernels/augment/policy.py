"""The operations that RandAugment and TrivialAugment choose from, and the kernel that applies a list of them."""

import math

import numpy as np

from ..._jit import Span, carve, copy, inline, routine
from ..sample import DONE, Image, sample_kernel
from ..simd import Vector, convert, load, multiply_q15
from ..simd.lanes import store_within
from .colour import IDENTITY, SOLARIZE, adjust_colour, read_operation, to_bytes
from .tone import COUNTS_SIZE, TABLES_SIZE, apply_tables, autocontrast_tables, equalize_tables, posterize_tables
from .warp import Affine, warp

# These follow the operations of `colour`, of which HUE is not offered here. The amounts are bits to keep, none, none,
# a factor, two slopes, two distances in pixels, and degrees anticlockwise.
POSTERIZE, AUTOCONTRAST, EQUALIZE, SHARPNESS, SHEAR_X, SHEAR_Y, TRANSLATE_X, TRANSLATE_Y, ROTATE = range(
    SOLARIZE + 1, SOLARIZE + 10
)
# As `colour.OPERATIONS`, with the arguments of `warp`.
AUGMENTATION = np.dtype([(name, np.int64) for name in ("first", "count", "bilinear", "fill_colour")], align=True)
_LANES = 16
_THIRTEENTH = round(32768 / 13)


@sample_kernel(AUGMENTATION)
def augment(source: Image, target: Image, chosen: np.record, constants: Span, scratch: Span) -> int:
    tables, space = carve(scratch, np.uint8, TABLES_SIZE)
    counts, space = carve(space, np.uint32, COUNTS_SIZE)
    if len(space) < 0:
        return len(space)
    pixels, is_written = source.data, False
    for index in range(chosen.count):
        operation, amount = read_operation(constants, chosen.first + index)
        result = DONE
        if operation == IDENTITY:
            continue
        if operation <= SOLARIZE:
            adjust_colour(pixels, target.data, operation, amount, tables)
        elif operation == SHARPNESS:
            result = _sharpen(pixels, target, amount, space)
        elif operation >= SHEAR_X:
            affine = _affine(operation, amount, target.height, target.width)
            result = warp(pixels, target, affine, chosen.bilinear != 0, chosen.fill_colour, space)
        else:
            if operation == POSTERIZE:
                posterize_tables(tables, int(amount))
            elif operation == AUTOCONTRAST:
                autocontrast_tables(tables, pixels)
            else:
                equalize_tables(tables, pixels, counts)
            apply_tables(pixels, target.data, tables)
        if result != DONE:
            return result
        pixels, is_written = target.data, True
    if not is_written:
        copy(target.data, source.data, len(source.data))
    return DONE


@inline
def _affine(operation: int, amount: float, height: int, width: int) -> Affine:
    """Shears leave the image's top left corner in place, half a pixel from the first centre, and turns its middle."""
    if operation == SHEAR_X:
        return Affine(1.0, amount, amount / 2, 0.0, 1.0, 0.0)
    if operation == SHEAR_Y:
        return Affine(1.0, 0.0, 0.0, amount, 1.0, amount / 2)
    if operation == TRANSLATE_X:
        return Affine(1.0, 0.0, -amount, 0.0, 1.0, 0.0)
    if operation == TRANSLATE_Y:
        return Affine(1.0, 0.0, 0.0, 0.0, 1.0, -amount)
    cos, sin = math.cos(math.radians(amount)), math.sin(math.radians(amount))
    x, y = (width - 1) / 2, (height - 1) / 2
    return Affine(cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y)


@inline
def _widen(source: Span, at: int) -> Vector:
    return convert(load(source, at, _LANES), np.int16)


@inline
def _three_across(source: Span, at: int) -> Vector:
    return _widen(source, at - 3) + _widen(source, at) + _widen(source, at + 3)


@routine
def _sharpen(source: Span, target: Image, factor: float, space: Span) -> int:
    """Move away from a smoothed image, in which a pixel weighs 5 and each neighbour 1. The border stays as it is."""
    size, stride = len(source), 3 * target.width
    original, space = carve(space, np.uint8, size + _LANES)
    if len(space) < 0:
        return len(space)
    copy(original, source, size)
    for y in range(target.height):
        start, end = y * stride, (y + 1) * stride
        if y == 0 or y == target.height - 1:
            copy(target.data + start, original + start, stride)
            continue
        for at in range(start + 3, end - 3, _LANES):  # What spills past the end is overwritten afterwards.
            centre = _widen(original, at)
            block = _three_across(original, at - stride) + _three_across(original, at)
            smoothing = multiply_q15(block + _three_across(original, at + stride) - centre * 9, _THIRTEENTH)
            sharpened = convert(centre, np.float32) + convert(smoothing, np.float32) * (1 - factor)
            store_within(target.data, at, to_bytes(sharpened))
        copy(target.data + start, original + start, 3)
        copy(target.data + (end - 3), original + (end - 3), 3)
    return DONE
