"""Mirroring and normalising, for samples of any type."""

import numpy as np

from ..._jit import Span, copy, inline, view
from ..sample import DONE, Image, sample_kernel
from ..simd import load, reverse_triples, store

MIRROR = np.dtype([("mirror", np.bool_)])
_PIXELS = 5  # Of three bytes in a vector of 16.


@sample_kernel(MIRROR)
def mirror(source: Image, target: Image, parameters: np.record, constants: Span, scratch: Span) -> int:
    row_size = len(source.data) // source.height
    pixel_size = row_size // source.width
    if not parameters.mirror:
        copy(target.data, source.data, len(source.data))
        return DONE
    for y in range(source.height):
        row, mirrored = source.data + y * row_size, target.data + y * row_size
        x = 0
        if pixel_size == 3:
            while x + _PIXELS < source.width:  # The spare byte lands on a pixel that is written later.
                store(mirrored, 3 * x, reverse_triples(load(row, row_size - 3 * x - 16, 16)))
                x += _PIXELS
        for at in range(x * pixel_size, row_size, pixel_size):
            for byte in range(pixel_size):
                mirrored[at + byte] = row[row_size - pixel_size - at + byte]
    return DONE


@sample_kernel()
def look_up(source: Image, target: Image, parameters: np.record, constants: Span, scratch: Span) -> int:
    """Replace each byte by its entry in its channel's table. The constants are 256 entries for each channel."""
    item_size = len(target.data) // len(source.data)
    if item_size == 4:
        _look_up(source.data, view(target.data, np.uint32), view(constants, np.uint32))
    elif item_size == 2:
        _look_up(source.data, view(target.data, np.uint16), view(constants, np.uint16))
    elif item_size == 8:
        _look_up(source.data, view(target.data, np.int64), view(constants, np.int64))
    else:
        _look_up(source.data, target.data, constants)
    return DONE


@inline
def _look_up(source: Span, target: Span, tables: Span) -> None:
    channels = len(tables) // 256
    if channels == 3:
        for pixel in range(len(source) // 3):
            at = 3 * pixel
            red, green, blue = tables[source[at]], tables[256 + source[at + 1]], tables[512 + source[at + 2]]
            target[at], target[at + 1], target[at + 2] = red, green, blue
    else:
        for channel in range(channels):
            for at in range(channel, len(source), channels):
                target[at] = tables[256 * channel + source[at]]


@sample_kernel()
def look_up_planes(source: Image, target: Image, parameters: np.record, constants: Span, scratch: Span) -> int:
    """As `look_up`, from RGB to a target with its channels first. With one table, that has only the first channel."""
    item_size = len(target.data) // (target.height * target.width * target.channels)
    if item_size == 4:
        _look_up_planes(source.data, view(target.data, np.uint32), view(constants, np.uint32))
    elif item_size == 2:
        _look_up_planes(source.data, view(target.data, np.uint16), view(constants, np.uint16))
    elif item_size == 8:
        _look_up_planes(source.data, view(target.data, np.int64), view(constants, np.int64))
    else:
        _look_up_planes(source.data, target.data, constants)
    return DONE


@inline
def _look_up_planes(source: Span, target: Span, tables: Span) -> None:
    pixels = len(source) // 3
    for channel in range(len(tables) // 256):
        plane, table = target + channel * pixels, tables + 256 * channel
        for pixel in range(pixels):
            plane[pixel] = table[source[3 * pixel + channel]]
