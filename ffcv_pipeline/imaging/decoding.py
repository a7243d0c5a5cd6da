"""An image file's bytes to pixels: those of Pillow's `Image.open(f).convert("RGB")`, which torchvision trains on."""

import contextlib
import io
import struct
from collections.abc import Iterator

import cv2
import numpy as np
from PIL import Image, ImageFile

from .._utils.changes import is_collecting, remark
from .._utils.limits import shortage
from ..format import jpeg_header
from . import depth, opencv, pillow, unreadable

_MOST_PIXELS = 250_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")  # None that runs another program.
_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)
_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_METADATA = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")
_SIGNS_OF_LOSS = ("premature end", "bad huffman code", "instead of rst")  # in libjpeg's complaints


class UnreadableImage(ValueError):
    """The text finishes "Cannot use the image a.jpg: ..."."""


def decode_image(data: bytes, upright: bool | None = False) -> np.ndarray:
    """H x W x 3 RGB, whatever the file's name says its format is. Raises UnreadableImage if the image is at fault.

    `upright` says whether to apply EXIF rotation. With None the caller decides that, and tells the user.
    It is safe in several threads, except while the writer collects remarks, which takes over standard error.
    """
    if not data:
        raise UnreadableImage("it is empty")
    with contextlib.ExitStack() as stack:
        complaints = stack.enter_context(opencv.complaints()) if is_collecting() else []
        pixels = _decode_ordinary_jpeg(data)
        if pixels is None:
            pixels = _decode_with_pillow(data)
    if any(sign in line.lower() for line in complaints for sign in _SIGNS_OF_LOSS):
        remark("Stored what could be decoded of a JPEG with corrupt data, so part of the picture may be wrong")
    return pixels if upright is None else pillow.orient(pixels, orientation_of(data), upright)


def _decode_ordinary_jpeg(data: bytes) -> np.ndarray | None:
    """OpenCV is faster and gives the same pixels, but is wrong about CMYK and fills in a truncated image."""
    header = jpeg_header.parse(data)
    if header is None:
        return None
    _check_size(header.width, header.height)
    ordinary = header.frame_marker in _HUFFMAN_FRAMES and header.precision == 8 and header.components in (1, 3)
    if ordinary and not header.has_junk and data.endswith(jpeg_header.END_OF_IMAGE):
        pillow.remark_on_profile(header.profile)
        with contextlib.suppress(ValueError):  # Pillow does not have OpenCV's limits.
            return opencv.decode_rgb(np.frombuffer(data, np.uint8))
    return None


def _decode_with_pillow(data: bytes) -> np.ndarray:
    with _translate_errors(data):
        try:
            return _pillow_pixels(data)
        except ValueError as error:
            if not data.startswith(_PNG) or isinstance(error, UnreadableImage):
                raise
            return _pillow_pixels(_without_metadata(data))


@contextlib.contextmanager
def _translate_errors(data: bytes) -> Iterator[None]:
    try:
        yield
    except UnreadableImage:
        raise
    except Exception as error:  # Each of Pillow's formats has its own ways of failing.
        if shortage(error):
            raise
        if "out of memory" in str(error):
            raise MemoryError(str(error)) from error
        raise UnreadableImage(unreadable.reason(data, error)) from error


@contextlib.contextmanager
def opened(data: bytes) -> Iterator[ImageFile.ImageFile]:
    """Pillow's image, if it is of a safe format and size."""
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    with pillow.quiet(), Image.open(io.BytesIO(data), formats=formats) as image:
        _check_size(*image.size)
        yield image


def stored_size(data: bytes) -> tuple[int, int]:
    """The height and width before EXIF rotation, from the header alone. Raises UnreadableImage."""
    if header := jpeg_header.parse(data):
        return header.height, header.width
    with _translate_errors(data), opened(_without_metadata(data) if data.startswith(_PNG) else data) as image:
        return image.height, image.width


def orientation_of(data: bytes) -> int:
    """The EXIF orientation that `decode_image` leaves to apply, from the header alone. Pillow itself turns a TIFF."""
    if header := jpeg_header.parse(data):
        return pillow.orientation(header.exif)
    if data.startswith(_PNG):  # The chunk may follow the pixels, where Pillow finds it only by decoding them.
        return pillow.orientation(next((bytes(chunk[8:-4]) for kind, chunk in _chunks(data) if kind == b"eXIf"), None))
    with contextlib.suppress(Exception), opened(data) as image:  # Decoding reports what is wrong with it.
        return pillow.orientation(image.info.get("exif"))
    return 1


def _pillow_pixels(data: bytes) -> np.ndarray:
    with opened(data) as image:
        if image.format == "JPEG":
            image.decodermaxblock = len(data)  # libjpeg cannot take arithmetic coding in pieces.
        deep_colour = image.mode in ("RGB", "RGBA") and image.format in ("PNG", "TIFF") and ";16" in str(image.tile)
        pixels = pillow.pillow_pixels(image)
        pillow.remark_on_frames(image)
    return _deep_colour(data, pixels) if deep_colour else pixels


def _deep_colour(data: bytes, high_bytes: np.ndarray) -> np.ndarray:
    """Pillow reads only the high bytes of 16-bit colour. Where those are black, OpenCV can read the rest."""
    if high_bytes.max() < depth.DARKEST_PICTURE:
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        values = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
        if values is not None and values.dtype == np.uint16:
            return depth.to_8_bits(values[:, :, ::-1], 16)
    remark(depth.HIGH_BITS)
    return high_bytes


def _without_metadata(png: bytes) -> bytes:
    """Pillow refuses a PNG whose text or colour profile is large. The pixels need neither."""
    return b"".join([_PNG, *(chunk for kind, chunk in _chunks(png) if kind not in _PNG_METADATA)])


def _chunks(png: bytes) -> Iterator[tuple[bytes, memoryview]]:
    position = len(_PNG)
    while position + 8 <= len(png):
        size, kind = struct.unpack_from(">I4s", png, position)
        end = position + size + 12  # with the size, the kind and the checksum
        yield kind, memoryview(png)[position:end]
        position = end


def _check_size(width: int, height: int) -> None:
    if width * height > _MOST_PIXELS:
        raise UnreadableImage(f"it has {width} x {height} pixels, over the limit of {_MOST_PIXELS // 10**6} megapixels")
