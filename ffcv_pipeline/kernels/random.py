"""SplitMix64 streams, and crops drawn from them. NumPy would cost the caller a millisecond a batch."""

import math

import numpy as np

from .._jit import Span, inline, native, record_at, span_at
from .simd.bits import top_bits, wrapping_add

_GOLDEN_GAMMA, _FIRST_FACTOR, _SECOND_FACTOR = (
    word - (1 << 64) for word in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
_TRIES = 10
_IOU_ROUNDS = 200  # Then the image stays whole. torchvision would try for ever if no option leaves it so.
# `height` and `width` arrive as the image's. `boxes` points to float32 rows, of which the last may be infinite.
IOU_CROP = np.dtype([(name, np.int64) for name in ("stream", "boxes", "top", "left", "height", "width", "is_cropped")])
# `options` points to float64: the least IoU for each option, from 0 on. The scales are at most 1.
IOU_LIMITS = np.dtype(
    [(name, np.int64) for name in ("rows", "columns", "options", "option_count", "trials")]
    + [(name, np.float64) for name in ("min_scale", "max_scale", "min_ratio", "max_ratio")]
)
_IOU_CROP_SIZE = IOU_CROP.itemsize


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


@inline
def _best_overlap(boxes: Span, columns: int, top: int, left: int, height: int, width: int) -> float:
    """The highest IoU with the crop among the boxes whose centre is inside it, or -1 if there are none."""
    best = -1.0
    for at in range(0, len(boxes), columns):
        x1, y1, x2, y2 = 1.0 * boxes[at], 1.0 * boxes[at + 1], 1.0 * boxes[at + 2], 1.0 * boxes[at + 3]
        if x1 == math.inf:
            break
        if left < (x1 + x2) / 2 < left + width and top < (y1 + y2) / 2 < top + height:
            shared = (min(x2, left + width) - max(x1, left)) * (min(y2, top + height) - max(y1, top))
            best = max(best, shared / ((x2 - x1) * (y2 - y1) + height * width - shared))
    return best


@inline
def _draw_iou_crop(crop: np.record, limits: np.record) -> None:
    boxes = span_at(crop.boxes, np.float32, limits.rows * limits.columns)
    options, drawn = span_at(limits.options, np.float64, limits.option_count), 0
    for _ in range(_IOU_ROUNDS):
        least, drawn = options[int(_fraction(_word(crop.stream, drawn)) * len(options))], drawn + 1
        if least >= 1:
            return
        for _ in range(limits.trials):
            spread, drawn = limits.max_scale - limits.min_scale, drawn + 4
            height = int(crop.height * (limits.min_scale + spread * _fraction(_word(crop.stream, drawn - 4))))
            width = int(crop.width * (limits.min_scale + spread * _fraction(_word(crop.stream, drawn - 3))))
            if height < 1 or width < 1 or not limits.min_ratio <= width / height <= limits.max_ratio:
                continue
            top = int((crop.height - height) * _fraction(_word(crop.stream, drawn - 2)))
            left = int((crop.width - width) * _fraction(_word(crop.stream, drawn - 1)))
            if _best_overlap(boxes, limits.columns, top, left, height, width) >= least:
                crop.top, crop.left, crop.height, crop.width, crop.is_cropped = top, left, height, width, 1
                return


@native
def fill_iou_crops(crops_address: int, count: int, limits_address: int) -> int:
    """As torchvision's RandomIoUCrop, for `count` IOU_CROP records and one IOU_LIMITS."""
    for i in range(count):
        _draw_iou_crop(record_at(crops_address + i * _IOU_CROP_SIZE, IOU_CROP), record_at(limits_address, IOU_LIMITS))
    return 0
