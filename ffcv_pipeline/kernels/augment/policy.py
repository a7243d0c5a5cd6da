"""The operations that RandAugment and its kin choose from, and the kernels that apply them."""

import math

import numpy as np

from ..._jit import Span, carve, copy, inline, routine
from ..sample import DONE, Image, sample_kernel
from ..simd import Vector, convert, load, multiply_q15
from ..simd.lanes import store_within
from .colour import IDENTITY, SOLARIZE, adjust_colour, read_operation, to_bytes
from .smooth_warp import warp_smoothly
from .tone import (
    COUNTS_SIZE,
    TABLES_SIZE,
    apply_tables,
    autocontrast_tables,
    equalize_tables,
    posterize_tables,
    solarize_add_tables,
)
from .warp import Affine, warp

# These follow the operations of `colour`, of which HUE is not offered here. The amounts are bits to keep, none, none,
# levels to add, and a factor.
POSTERIZE, AUTOCONTRAST, EQUALIZE, SOLARIZE_ADD, SHARPNESS = range(SOLARIZE + 1, SOLARIZE + 6)
# The warps. Their amounts are two slopes, two distances in pixels, and degrees anticlockwise.
SHEAR_X, SHEAR_Y, TRANSLATE_X, TRANSLATE_Y, ROTATE, OPERATION_COUNT = range(SHARPNESS + 1, SHARPNESS + 7)
# Their filters. The first two are torchvision's on tensors, and the others Pillow's.
NEAREST, BLENDED_BILINEAR, BILINEAR, BICUBIC = range(4)
# As `colour.OPERATIONS`, but each operation has its filter times OPERATION_COUNT added to it.
AUGMENTATION = np.dtype([(name, np.int64) for name in ("fill_colour", "first", "count")], align=True)
WARP = np.dtype(
    [*((name, np.float64) for name in Affine._fields), ("interpolation", np.int64), ("fill_colour", np.int64)],
    align=True,
)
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
        code, amount = read_operation(constants, chosen.first + index)
        operation, result = code % OPERATION_COUNT, DONE
        if operation == IDENTITY:
            continue
        if operation <= SOLARIZE:
            adjust_colour(pixels, target.data, operation, amount, tables)
        elif operation == SHARPNESS:
            result = _sharpen(pixels, target, amount, space)
        elif operation >= SHEAR_X:
            affine = _affine(operation, amount, target.height, target.width)
            result = _warp(pixels, target, affine, code // OPERATION_COUNT, chosen.fill_colour, space)
        else:
            if operation == POSTERIZE:
                posterize_tables(tables, int(amount))
            elif operation == SOLARIZE_ADD:
                solarize_add_tables(tables, int(amount))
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


@sample_kernel(WARP)
def warp_affine(source: Image, target: Image, given: np.record, constants: Span, scratch: Span) -> int:
    affine = Affine(given.xx, given.xy, given.x0, given.yx, given.yy, given.y0)
    return _warp(source.data, target, affine, given.interpolation, given.fill_colour, scratch)


@inline
def _warp(source: Span, target: Image, affine: Affine, interpolation: int, fill: int, space: Span) -> int:
    if interpolation < BILINEAR:
        return warp(source, target, affine, interpolation == BLENDED_BILINEAR, fill, space)
    return warp_smoothly(source, target, affine, interpolation == BICUBIC, fill, space)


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
