"""Storing a baseline JPEG as it is, with an index of where its MCUs start. docs/format.md has the layout."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..format import jpeg_header
from ..format.layout import MODE_JPEG
from ..imaging.pillow import remark_on_profile

Size = tuple[int, int]
_ORIENTATIONS = 8
_MOST_PIXELS = 200_000_000  # The libraries decide on a larger image, and may refuse it.
_UPRIGHT_METADATA = np.dtype(
    [("mode", "u1"), ("orientation", "u1"), ("width", "<u2"), ("height", "<u2"), ("data_ptr", "<u8")]
)


class KeptJpeg(NamedTuple):
    """`value` is what the file stores, and `stored` the JPEG's own height and width."""

    value: np.ndarray
    stored: Size
    orientation: int

    @property
    def shape(self) -> Size:
        return self.stored[::-1] if self.orientation > 4 else self.stored


class DecodedJpeg(NamedTuple):
    """The upright pixels of a JPEG that is not kept. If they are shrunk, they become a JPEG again."""

    pixels: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape


def keep_or_decode(
    data: bytes, shrunk_size: Callable[[Size], Size], orient: Callable[[Size], int], decode: Callable[[], np.ndarray]
) -> KeptJpeg | DecodedJpeg | np.ndarray:
    """From an image file's bytes. `orient` is given the stored size, and gives the EXIF orientation to apply."""
    header = jpeg_header.parse(data)
    if header is None:
        return decode()
    size = header.height, header.width
    if 0 < header.height * header.width <= _MOST_PIXELS and shrunk_size(size) == size:
        from ..kernels.jpeg.indexing import make_index  # Other ways of writing do without Numba.

        if (index := make_index(data, *size)) is not None:
            remark_on_profile(header.profile)
            orientation = orient(size)
            return KeptJpeg(stored_value(data, orientation, index), size, orientation)
    return DecodedJpeg(decode())


def stored_value(jpeg: bytes, orientation: int = 1, index: bytes = b"") -> np.ndarray:
    """FFCV's metadata has no room for the orientation. So it is in the value's size, which is known without reading."""
    padding = bytes((orientation - 1 - len(jpeg) - len(index)) % _ORIENTATIONS)
    return np.frombuffer(b"".join([jpeg, padding, index]), np.uint8)


def upright_metadata(stored: np.ndarray, value_sizes: np.ndarray, is_lossless: np.ndarray) -> np.ndarray:
    """An image field's metadata with each sample's orientation, and its size once it is turned."""
    rows = np.empty(len(stored), _UPRIGHT_METADATA)
    rows["mode"], rows["data_ptr"] = stored["mode"], stored["data_ptr"]
    rows["orientation"] = np.where(is_lossless & (stored["mode"] == MODE_JPEG), value_sizes % _ORIENTATIONS + 1, 1)
    swaps = rows["orientation"] > 4
    rows["width"] = np.where(swaps, stored["height"], stored["width"])
    rows["height"] = np.where(swaps, stored["width"], stored["height"])
    rows.flags.writeable = False
    return rows
