"""Resampling filters along one axis, in the form that the resize kernels apply.

An output is its first source pixel plus, for each later one, the step from its neighbour times the share of the
filter that lies beyond that step. Unlike a sum of weighted pixels this keeps flat areas exact in fixed point, however
many taps there are, and it needs one multiplication fewer.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._jit import Span, carve, inline, routine

AREA, BILINEAR, BICUBIC, LANCZOS = range(4)  # Except for AREA, a filter's number is its radius.
_TWO_TAP = 4  # What AREA becomes unless both sides shrink, as in OpenCV.
ONE = 1 << 14


class Filter(NamedTuple):
    first: Span  # For each output, its first source pixel. Its last one is inside the source too.
    shares: Span  # For each output, `steps` shares in units of 1 / ONE.
    steps: int


@inline
def choose_kind(interpolation: int, height: int, width: int, out_height: int, out_width: int) -> int:
    return _TWO_TAP if interpolation == AREA and (height < out_height or width < out_width) else interpolation


@inline
def _support(kind: int, scale: float) -> float:
    """The width of the filter in source pixels."""
    if kind == AREA:
        return scale
    return 1.0 if kind == _TWO_TAP else 2 * kind * max(scale, 1.0)


@inline
def _carve(space: Span, outputs: int, steps: int) -> tuple[Filter, Span]:
    first, space = carve(space, np.int32, outputs)
    shares, space = carve(space, np.int16, outputs * steps)
    return Filter(first, shares, steps), space


@inline
def carve_filter(space: Span, kind: int, length: int, outputs: int, trimmed: float = 0.0) -> tuple[Filter, Span]:
    """`trimmed` is the sum of what `build_filter` will get as `before` and `after`."""
    if kind == AREA:  # A whole ratio never straddles a pixel.
        steps = length // outputs - 1 if length % outputs == 0 else length // outputs + 1
    else:
        steps = math.ceil(_support(kind, (length - trimmed) / outputs))
    return _carve(space, outputs, min(steps, length - 1))


@inline
def carve_chroma_filter(space: Span, luma: Filter, length: int) -> tuple[Filter, Span]:
    return _carve(space, len(luma.first), min((luma.steps + 3) // 2, length - 1))


@routine
def build_filter(taps: Filter, kind: int, start: int, length: int, before: float = 0.0, after: float = 0.0) -> None:
    """Resample the `length` source pixels from `start`.

    The outputs leave out `before` and `after` at the two ends, but the filter reads there, as with the `box` of
    Pillow's `resize`. AREA takes neither.
    """
    outputs, steps = len(taps.first), taps.steps
    scale = (length - before - after) / outputs
    support = _support(kind, scale)
    density = ONE / support
    for output in range(outputs):
        centre, shares = before + (output + 0.5) * scale, taps.shares + output * steps
        is_box = kind == AREA or kind == _TWO_TAP
        first = int(centre - support / 2 + (1e-6 if is_box else 0.5))
        first = max(min(first, length - 1 - steps), 0)
        taps.first[output] = start + first
        if is_box:
            beyond = (centre + support / 2 - first) * density + 0.5
            for step in range(steps):
                beyond -= density
                shares[step] = int(max(min(beyond, ONE), 0.0))
        else:
            _set_smooth_shares(shares, steps, kind, first + 0.5 - centre, 1 / max(scale, 1.0))


@inline
def _set_smooth_shares(shares: Span, steps: int, kind: int, offset: float, spacing: float) -> None:
    total = beyond = 0.0
    for tap in range(steps + 1):
        total += _weight(kind, (offset + tap) * spacing)
    unit = ONE / total
    for tap in range(steps, 0, -1):
        beyond += _weight(kind, (offset + tap) * spacing)
        shares[tap - 1] = math.floor(beyond * unit + 0.5)


@inline
def _weight(kind: int, distance: float) -> float:
    """The triangle, Keys's cubic with a = -0.5 or Lanczos's three lobes, as in Pillow."""
    x = abs(distance)
    if kind == BILINEAR:
        return max(1 - x, 0.0)
    if kind == LANCZOS:
        if not 0 < x < 3:
            return 1.0 if x == 0 else 0.0
        angle = x * (math.pi / 3)
        sine = math.sin(angle)
        return (sine / angle) ** 2 * (1 - 4 / 3 * sine * sine)  # Since sin(3a) = 3 sin(a) - 4 sin(a)^3.
    if x < 1:
        return (1.5 * x - 2.5) * x * x + 1
    return ((2.5 - 0.5 * x) * x - 4) * x + 2 if x < 2 else 0.0


@routine
def build_chroma_filter(taps: Filter, luma: Filter, length: int) -> None:
    """The effect of doubling `length` chroma samples as libjpeg does, then applying the luma filter.

    Doubling with weights 3/4 and 1/4 spreads the step before sample k over the steps before pixels 2k - 1, 2k and
    2k + 1, in the ratio 1 : 2 : 1.
    """
    for output in range(len(taps.first)):
        luma_first, luma_shares = luma.first[output], luma.shares + output * luma.steps
        first = max(min(luma_first - 1 >> 1, length - 1 - taps.steps), 0)
        taps.first[output] = first
        for step in range(taps.steps):
            middle = 2 * (first + step + 1) - luma_first - 1
            sides = _share(luma_shares, luma.steps, middle - 1) + _share(luma_shares, luma.steps, middle + 1)
            taps.shares[output * taps.steps + step] = sides + 2 * _share(luma_shares, luma.steps, middle) + 2 >> 2


@inline
def _share(shares: Span, steps: int, step: int) -> int:
    if step < 0:
        return ONE
    return shares[step] if step < steps else 0
