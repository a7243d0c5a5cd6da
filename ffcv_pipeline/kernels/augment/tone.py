"""Point operations on RGB bytes. Each fills a table for every channel, which `apply_tables` then looks up.

The arithmetic is in float32 and rounds down, as torchvision's does.
"""

import numpy as np

from ..._jit import Span, clear, inline, routine
from ..simd import load, splat, store
from ..simd.lanes import maximum, minimum

LEVELS = 256
TABLES_SIZE = 3 * LEVELS  # Red's table, then green's, then blue's.
COUNTS_SIZE = 2 * TABLES_SIZE  # Laid out like the tables, for even pixels and then for odd ones.
_BLOCK = 96  # A whole number of pixels and of vectors.


@routine
def apply_tables(source: Span, target: Span, tables: Span) -> None:
    """Source and target may be the same."""
    for pixel in range(len(source) // 3):
        at = 3 * pixel
        red, green, blue = tables[source[at]], tables[LEVELS + source[at + 1]], tables[2 * LEVELS + source[at + 2]]
        target[at], target[at + 1], target[at + 2] = red, green, blue


@inline
def _to_level(value: np.float32) -> int:
    return int(min(value, np.float32(255))) if value > 0 else 0


@routine
def blend_tables(tables: Span, factor: float, level: float) -> None:
    """Move each value away from `level` by a factor. That is brightness for 0, and contrast for the mean."""
    offset = np.float32(level) * np.float32(1 - factor)
    for at in range(TABLES_SIZE):
        tables[at] = _to_level(np.float32(at & LEVELS - 1) * np.float32(factor) + offset)


@routine
def solarize_tables(tables: Span, threshold: float) -> None:
    for at in range(TABLES_SIZE):
        value = at & LEVELS - 1
        tables[at] = 255 - value if np.float32(value) >= np.float32(threshold) else value


@routine
def solarize_add_tables(tables: Span, amount: int) -> None:
    """Lighten the darker half of the values. The caller guarantees an amount from 0 to 128."""
    for at in range(TABLES_SIZE):
        value = at & LEVELS - 1
        tables[at] = value + amount if value < LEVELS // 2 else value


@routine
def posterize_tables(tables: Span, bits: int) -> None:
    for at in range(TABLES_SIZE):
        tables[at] = at & LEVELS - (LEVELS >> bits)


@routine
def autocontrast_tables(tables: Span, source: Span) -> None:
    """Stretch each channel to the full range, unless it has only one value."""
    lowest, highest = splat(255, np.uint8, _BLOCK), splat(0, np.uint8, _BLOCK)
    tail = len(source) - len(source) % _BLOCK
    for at in range(0, tail, _BLOCK):
        block = load(source, at, _BLOCK)
        lowest, highest = minimum(lowest, block), maximum(highest, block)
    for channel in range(3):
        table = tables + channel * LEVELS
        store(table, 0, lowest)  # The table is still free to hold the lanes.
        store(table, _BLOCK, highest)
        low, high = 255, 0
        for at in range(channel, _BLOCK, 3):
            low, high = min(low, table[at]), max(high, table[_BLOCK + at])
        for at in range(tail + channel, len(source), 3):
            low, high = min(low, source[at]), max(high, source[at])
        step = np.float32(high - low) * np.float32(1 / 255)
        for value in range(LEVELS):
            table[value] = _to_level(np.float32(value - low) / step) if high > low else value


@inline
def _count_pixel(counts: Span, source: Span, at: int) -> None:
    red, green, blue = source[at], LEVELS + source[at + 1], 2 * LEVELS + source[at + 2]
    counts[red] += 1
    counts[green] += 1
    counts[blue] += 1


@routine
def equalize_tables(tables: Span, source: Span, counts: Span) -> None:
    """Flatten each channel's histogram, leaving its highest value out of the reckoning, as Pillow does."""
    pixels = len(source) // 3
    clear(counts, COUNTS_SIZE)
    for pair in range(pixels // 2):  # Neighbours are often equal, and one counter would make them wait for each other.
        _count_pixel(counts, source, 6 * pair)
        _count_pixel(counts + TABLES_SIZE, source, 6 * pair + 3)
    if pixels & 1:
        _count_pixel(counts, source, 3 * pixels - 3)
    for at in range(TABLES_SIZE):
        counts[at] += counts[TABLES_SIZE + at]
    for channel in range(3):
        table, histogram = tables + channel * LEVELS, counts + channel * LEVELS
        highest = LEVELS - 1
        while histogram[highest] == 0:
            highest -= 1
        step = (pixels - histogram[highest]) // 255
        below = step // 2
        for value in range(LEVELS):
            table[value] = min(below // step, 255) if step else value
            below += histogram[value]
