"""Bringing pixels of more than 8 bits down to 8, so that the picture can still be seen.

One scale for all images would be best, as it keeps their brightness comparable. But a file rarely says how much of its
type's range is in use: a camera's 12 bits are usually saved as 16. So the type's scale is used wherever it leaves a
picture, and otherwise one that fits the image's own values. Each way has its own remark.
"""

import numpy as np

from .._utils.changes import remark

HIGH_BITS = "Kept the highest 8 bits of deeper pixels"
DARKEST_PICTURE = 16  # An image whose brightest pixel is below this looks black.
_FEWEST_LEVELS = 8
_USUAL_BITS = (8, 10, 12, 16, 24, 32)
_OWN_SCALE = "so its brightness is not comparable with other images'"


def to_8_bits(values: np.ndarray, bits: int) -> np.ndarray:
    """`values` are integers of a type with `bits` bits, or floats."""
    if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        remark("Replaced pixels that are NaN or infinite with the image's darkest or brightest value")
        darkest, brightest = (values[finite].min(), values[finite].max()) if finite.any() else (0, 0)
        values = np.nan_to_num(values, nan=darkest, neginf=darkest, posinf=brightest)
    low, high = values.min().item(), values.max().item()
    if low >= 0 and (usual := _usual_scale(values, high, bits)):
        pixels, change = usual
        brightest = int(pixels.max())
        if low == high or (brightest >= DARKEST_PICTURE and brightest - int(pixels.min()) >= _FEWEST_LEVELS):
            remark(change)
            return pixels
    remark(f"Stretched each deep image from its own darkest to its own brightest value, {_OWN_SCALE}")
    if low == high:
        return np.full(values.shape, 128, np.uint8)
    return np.rint((values.astype(np.float64) - low) * (255 / (high - low))).astype(np.uint8)


def _usual_scale(values: np.ndarray, high: float, bits: int) -> tuple[np.ndarray, str] | None:
    if values.dtype.kind == "f":
        if high <= 1:
            return np.rint(values * 255).astype(np.uint8), "Took floating-point pixels to run from 0 to 1"
        return (values.astype(np.uint8), "Took floating-point pixels to run from 0 to 255") if high < 256 else None
    if not high or int(high) >> (bits - 8) >= DARKEST_PICTURE:
        return (values >> (bits - 8)).astype(np.uint8), HIGH_BITS
    used = next(count for count in _USUAL_BITS if high < 1 << count)
    change = f"Took each {bits}-bit image whose values fit in {used} bits to have {used}, {_OWN_SCALE}"
    return (values >> (used - 8)).astype(np.uint8), change
