"""A source's image, read and decoded in a worker."""

from collections.abc import Callable

import numpy as np

from .._utils.changes import collecting, remark
from .._utils.limits import shortage
from ..imaging import pillow
from ..imaging.decoding import UnreadableImage, decode_image, orientation_of
from ..writer.chunk import SampleError
from .listing import Content, read

_AMBIGUOUS = (
    "Warning: the sizes do not tell whether these were annotated as stored, which was assumed, or as their EXIF tag "
    "turns them. If your annotation tool turns them, add --upright"
)


def read_or_blame(content: Content, what: str = "it") -> bytes:
    try:
        return read(content)
    except OSError as error:
        if shortage(error):
            raise
        raise SampleError(f"{what} cannot be read ({error.strerror or error})") from error


def decode(
    content: Content, upright: bool = False, annotated_size: Callable[[], tuple[int, int] | None] | None = None
) -> np.ndarray:
    """H x W x 3 RGB. Raises SampleError if the image is at fault.

    EXIF rotation is applied if `upright`, or if the annotations were plainly made on the turned picture.
    """
    data = read_or_blame(content)
    try:
        if not upright and annotated_size is None:
            return decode_image(data)
        with collecting() as remarks:
            pixels = decode_image(data)
    except UnreadableImage as error:
        raise SampleError(str(error)) from error
    if pillow.ROTATION in remarks:
        turned = pillow.turned_upright(pixels, orientation_of(data))
        size = annotated_size() if annotated_size else None
        fits_as_stored, fits_turned = size == pixels.shape[:2], size == turned.shape[:2]
        if upright or (fits_turned and not fits_as_stored):
            pixels = turned
            remarks ^= {pillow.ROTATION, "Turned these upright, as their EXIF tag says"}
        elif fits_turned:
            remarks ^= {pillow.ROTATION, _AMBIGUOUS}
    for change in remarks:
        remark(change)
    return pixels
