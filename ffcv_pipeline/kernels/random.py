"""SplitMix64 streams, and crops drawn from them. NumPy would cost the caller a millisecond a batch."""

import math

import numpy as np

from .._jit import inline, native, span_at
from .simd.bits import top_bits, wrapping_add

_GOLDEN_GAMMA, _FIRST_FACTOR, _SECOND_FACTOR = (
    word - (1 << 64) for word in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
_TRIES = 10


@inline
def _word(stream: int, index: int) -> int:
    x = wrapping_add(stream, index * _GOLDEN_GAMMA)
    x = (x ^ top_bits(x, 64 - 30)) * _FIRST_FACTOR
    x = (x ^ top_bits(x, 64 - 27)) * _SECOND_FACTOR
    return x ^ top_bits(x, 64 - 31)


@inline
def _fraction(word: int) -> float:
    return top_bits(word, 53) * 2.0**-53


@native
def fill(key: int, positions_address: int, count: int, first: int, size: int, target: int, as_fractions: int) -> int:
    """Each position has a stream. Write `size` of its words, from the `first`, as they are or as float64 in [0, 1)."""
    positions = span_at(positions_address, np.int64, count)
    words, fractions = span_at(target, np.int64, count * size), span_at(target, np.float64, count * size)
    for sample in range(count):
        stream = _word(key, positions[sample])
        for i in range(size):
            if as_fractions:
                fractions[sample * size + i] = _fraction(_word(stream, first + i))
            else:
                words[sample * size + i] = _word(stream, first + i)
    return 0


@inline
def random_crop(
    stream: int, height: int, width: int, scale: tuple[float, float], ratio: tuple[float, float]
) -> tuple[int, int, int, int]:
    """As torchvision: the first of ten tries that fits, else the largest central crop with an allowed ratio."""
    for attempt in range(_TRIES):
        area = height * width * (scale[0] + (scale[1] - scale[0]) * _fraction(_word(stream, 2 * attempt + 2)))
        aspect = ratio[0] * (ratio[1] / ratio[0]) ** _fraction(_word(stream, 2 * attempt + 3))
        high, wide = math.sqrt(area / aspect) + 0.5, math.sqrt(area * aspect) + 0.5
        if 1 <= high < height + 1 and 1 <= wide < width + 1:
            top = int(_fraction(_word(stream, 0)) * (height - int(high) + 1))
            return top, int(_fraction(_word(stream, 1)) * (width - int(wide) + 1)), int(high), int(wide)
    rows, columns = int(max(min(width / ratio[0] + 0.5, height), 1)), int(max(min(height * ratio[1] + 0.5, width), 1))
    return (height - rows) // 2, (width - columns) // 2, rows, columns


@native
def fill_crops(streams_address: int, count: int, limits_address: int, crops_address: int) -> int:
    """The crops are four rows: tops, lefts, heights and widths. The last two arrive holding the images' own."""
    streams, crops = span_at(streams_address, np.int64, count), span_at(crops_address, np.int64, 4 * count)
    limits = span_at(limits_address, np.float64, 4)
    tops, lefts, heights, widths = crops, crops + count, crops + 2 * count, crops + 3 * count
    for i in range(count):
        crop = random_crop(streams[i], heights[i], widths[i], (limits[0], limits[1]), (limits[2], limits[3]))
        tops[i], lefts[i], heights[i], widths[i] = crop
    return 0
