"""Source images to pixels: those of Pillow's `Image.open(f).convert("RGB")`, which torchvision trains on."""

import contextlib
import io
import warnings
from collections.abc import Iterator

import numpy as np
from PIL import Image, UnidentifiedImageError

from ..fields._image_encoding import decode_rgb, to_rgb
from ..format import jpeg_header
from ..writer.chunk import SampleError
from .listing import Content, read

_MOST_PIXELS = 250_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")  # None that runs another program.
_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)


def decode(content: Content) -> np.ndarray:
    """H x W x 3 RGB, whatever the file's name says its format is. Raises SampleError."""
    try:
        data = read(content)
    except OSError as error:
        raise SampleError(f"it cannot be read ({error.strerror or error})") from error
    if not data:
        raise SampleError("it is empty")
    pixels = _decode_ordinary_jpeg(data)
    return _decode_with_pillow(data) if pixels is None else pixels


def _decode_ordinary_jpeg(data: bytes) -> np.ndarray | None:
    """OpenCV is faster and gives the same pixels, but is wrong about CMYK and fills in a truncated image."""
    header = jpeg_header.parse(data)
    if header is None:
        return None
    _check_size(header.width, header.height)
    ordinary = header.frame_marker in _HUFFMAN_FRAMES and header.precision == 8 and header.components in (1, 3)
    if ordinary and not header.has_junk and data.endswith(jpeg_header.END_OF_IMAGE):
        return decode_rgb(np.frombuffer(data, np.uint8))
    return None


def _decode_with_pillow(data: bytes) -> np.ndarray:
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    try:
        with _quiet_pillow(), Image.open(io.BytesIO(data), formats=formats) as image:
            _check_size(*image.size)
            image.load()
            return to_rgb(image)
    except UnidentifiedImageError:
        raise SampleError("it is not an image in a known format, or its header is damaged") from None
    except (SampleError, MemoryError):
        raise
    except Exception as error:  # Each of Pillow's formats has its own ways of failing.
        raise SampleError(f"it is truncated or damaged ({error})") from error


def _check_size(width: int, height: int) -> None:
    if width * height > _MOST_PIXELS:
        raise SampleError(f"it has {width} x {height} pixels, over the limit of {_MOST_PIXELS // 10**6} megapixels")


@contextlib.contextmanager
def _quiet_pillow() -> Iterator[None]:
    """Pillow's own limit on pixels is below ours, and it warns about EXIF data, which we do not use."""
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit
