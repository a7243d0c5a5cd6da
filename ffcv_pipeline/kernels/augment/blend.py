"""Blending a sample with another one, or with a fixed pattern."""

import numpy as np

from ..._jit import Span, copy, inline, span_at, view
from ..sample import DONE, Image, sample_kernel
from ..simd import convert, multiply_q15
from ..simd.lanes import load_within, maximum, minimum, store_within
from .regions import BOX_FIELDS

# `partner` is the address of a sample of the same size. `share` is its weight outside the box, where it replaces the
# sample. The caller guarantees that the box lies in the image, and that with a share the type is uint8 or float32.
MIX = np.dtype(
    [*((name, np.int64) for name in ("partner", "is_float", *BOX_FIELDS)), ("share", np.float64)], align=True
)
OVERLAY = np.dtype([("chosen", np.bool_), ("low", np.float32), ("high", np.float32)], align=True)
_LANES = 16


@sample_kernel(MIX)
def mix(source: Image, target: Image, mixture: np.record, constants: Span, scratch: Span) -> int:
    """Mixup and CutMix."""
    partner = span_at(mixture.partner, np.uint8, len(source.data))
    if mixture.share == 0:
        copy(target.data, source.data, len(source.data))
    elif mixture.is_float:
        floats = view(target.data, np.float32)
        _mix_floats(view(source.data, np.float32), view(partner, np.float32), mixture.share, floats)
    else:
        _mix_bytes(source.data, partner, mixture.share, target.data)
    pixel_size = len(source.data) // (source.height * source.width)
    for y in range(mixture.top, mixture.top + mixture.height):
        at = (y * source.width + mixture.left) * pixel_size
        copy(target.data + at, partner + at, mixture.width * pixel_size)
    return DONE


@inline
def _mix_bytes(source: Span, partner: Span, share: float, target: Span) -> None:
    fraction = min(int(share * 32768 + 0.5), 32767)
    for at in range(0, len(source), _LANES):
        own = convert(load_within(source, at, _LANES), np.int16)
        other = convert(load_within(partner, at, _LANES), np.int16)
        store_within(target, at, convert(own + multiply_q15(other - own, fraction), np.uint8))


@inline
def _mix_floats(source: Span, partner: Span, share: float, target: Span) -> None:
    for at in range(0, len(source), _LANES):
        own, other = load_within(source, at, _LANES), load_within(partner, at, _LANES)
        store_within(target, at, own * (1 - share) + other * share)


@sample_kernel(OVERLAY)
def overlay(source: Image, target: Image, parameters: np.record, constants: Span, scratch: Span) -> int:
    """`x * factor + term`, clamped and rounded down. The constants are a float64 factor for each byte, then the terms.

    The caller guarantees 0 <= low <= high <= 255.
    """
    size = len(source.data)
    if not parameters.chosen:
        copy(target.data, source.data, size)
        return DONE
    factors = view(constants, np.float64)
    terms = factors + size
    for at in range(0, size, _LANES):
        values = convert(load_within(source.data, at, _LANES), np.float64)
        values = values * load_within(factors, at, _LANES) + load_within(terms, at, _LANES)
        # Going through float32 keeps 99.999... from being rounded down to 99.
        clamped = minimum(maximum(convert(values, np.float32), parameters.low), parameters.high)
        store_within(target.data, at, convert(convert(clamped, np.int32), np.uint8))
    return DONE
