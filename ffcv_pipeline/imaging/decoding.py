"""An image file's bytes to pixels: for an opaque 8-bit image, those of Pillow's `convert("RGB")`."""

import contextlib
import io
import re
import struct
from collections.abc import Iterator

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from .._utils.changes import is_collecting, remark
from .._utils.extras import require
from .._utils.limits import shortage
from ..errors import MissingExtraError
from ..format import jpeg_header
from . import opencv, pillow
from .opencv import LONGEST_JPEG_SIDE
from .pillow import quiet
from .rendering import Decoded, Rendering, render

_MOST_PIXELS = 250_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")  # None that runs another program.
_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)
_HEIC = re.compile(rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", re.DOTALL)
_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_METADATA = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")
_SIGNS_OF_LOSS = ("premature end", "bad huffman code", "instead of rst")  # in libjpeg's complaints


class UnreadableImage(ValueError):
    """The text finishes "Cannot use the image a.jpg: ..."."""


def decode_image(data: bytes, rendering: Rendering) -> np.ndarray:
    """H x W x 3 RGB, whatever the file's name says its format is. Raises UnreadableImage if the image is at fault.

    EXIF rotation is left to the caller: see `orientation_of`.
    It is safe in several threads, except while the writer collects remarks, which takes over standard error.
    """
    if not data:
        raise UnreadableImage("it is empty")
    with contextlib.ExitStack() as stack:
        complaints = stack.enter_context(opencv.complaints()) if is_collecting() else []
        pixels = _decode_ordinary_jpeg(data)
        decoded = _decode_with_pillow(data) if pixels is None else Decoded(pixels)
    if any(sign in line.lower() for line in complaints for sign in _SIGNS_OF_LOSS):
        remark("Stored what could be decoded of a JPEG with corrupt data, so part of the picture may be wrong")
    try:
        return render(decoded, rendering)
    except ValueError as error:
        raise UnreadableImage(str(error)) from error


def decode_deep(data: bytes) -> Decoded | None:
    """The values of an image with more than 8 bits a channel. Of any other, only the header is read."""
    with _translate_errors(data), opened(_without_metadata(data) if data.startswith(_PNG) else data) as image:
        is_deep = pillow.is_deep_grey(image) or _is_deep_colour(image)
    return _decode_with_pillow(data) if is_deep else None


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


def _decode_with_pillow(data: bytes) -> Decoded:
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
        raise UnreadableImage(reason(data, error)) from error


@contextlib.contextmanager
def opened(data: bytes) -> Iterator[ImageFile.ImageFile]:
    """Pillow's image, if it is of a safe format and size."""
    with pillow.quiet(), _open(data) as image:
        _check_size(*image.size)
        yield image


def _open(data: bytes) -> ImageFile.ImageFile:
    Image.init()
    try:
        return Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN])
    except UnidentifiedImageError:
        if not _HEIC.match(data):
            raise
    try:  # It is not registered with Pillow, which would change `Image.open` for the whole process.
        return require("pillow_heif", "heic", "it is in the HEIC format, which").HeifImageFile(io.BytesIO(data))
    except MissingExtraError as error:
        raise UnreadableImage(str(error)) from error
    except SyntaxError as error:  # which is how Pillow's formats decline a file
        raise UnreadableImage(f"it starts as HEIC, but pillow-heif cannot read it ({str(error).strip()})") from error


def stored_size(data: bytes) -> tuple[int, int]:
    """The height and width before EXIF rotation, from the header alone. Raises UnreadableImage."""
    if header := jpeg_header.parse(data):
        return header.height, header.width
    with _translate_errors(data), opened(_without_metadata(data) if data.startswith(_PNG) else data) as image:
        return image.height, image.width


def orientation_of(data: bytes) -> int:
    """The EXIF orientation that `decode_image` leaves to apply, from the header alone. A TIFF or HEIC comes upright."""
    if header := jpeg_header.parse(data):
        return pillow.orientation(header.exif)
    if data.startswith(_PNG):  # The chunk may follow the pixels, where Pillow finds it only by decoding them.
        return pillow.orientation(next((bytes(chunk[8:-4]) for kind, chunk in _chunks(data) if kind == b"eXIf"), None))
    with contextlib.suppress(Exception), opened(data) as image:  # Decoding reports what is wrong with it.
        return pillow.orientation(image.info.get("exif"))
    return 1


def _pillow_pixels(data: bytes) -> Decoded:
    with opened(data) as image:
        if image.format == "JPEG":
            image.decodermaxblock = len(data)  # libjpeg cannot take arithmetic coding in pieces.
        is_deep_colour = _is_deep_colour(image)
        decoded = pillow.decode_pillow(image)
        pillow.remark_on_frames(image)
    if not is_deep_colour:
        return decoded
    # Pillow reads only the high bytes of 16-bit colour.
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    values = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if values is None or not np.array_equal(values[:, :, ::-1] // 256, decoded.values):
        return Decoded(decoded.values.astype(np.uint16) * 257, 16, decoded.alpha)
    return Decoded(values[:, :, ::-1], 16, decoded.alpha)


def _is_deep_colour(image: ImageFile.ImageFile) -> bool:
    """It can be told only before the image is loaded."""
    return image.mode in ("RGB", "RGBA") and image.format in ("PNG", "TIFF") and ";16" in str(image.tile)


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


_CONVERT = "Save it as an ordinary JPEG or PNG"
_OTHER_FORMATS = {
    "AVIF": rb"....ftypavi[fs]",
    "JPEG XL": rb"\xff\x0a|....JXL ",
    "DICOM": rb".{128}DICM",
    "OpenEXR": rb"\x76\x2f\x31\x01",
    "Photoshop": rb"8BPS",
    "PDF": rb"%PDF-",
}
_JPEG_PROCESSES = {  # ITU-T T.81, table B.1
    **dict.fromkeys((0xC3, 0xCB), "lossless"),
    **dict.fromkeys((0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF), "hierarchical"),
}


def reason(data: bytes, error: Exception) -> str:
    """Finishes "Cannot use the image a.jpg: ..."."""
    if kind := _unusual_jpeg(data) or _unusual_tiff(data):
        return f"it is {kind}, which the image libraries cannot decode. {_CONVERT}"
    if isinstance(error, Image.DecompressionBombError):
        return "it has more pixels than Pillow allows. Raise PIL.Image.MAX_IMAGE_PIXELS"
    if not isinstance(error, UnidentifiedImageError):
        if re.search("unsupported|not supported|not available", str(error), re.IGNORECASE):
            return f"Pillow does not support its kind of image ({error}). {_CONVERT}"
        return f"it is truncated or damaged ({error})"
    if data.startswith(b"version https://git-lfs"):
        return "it is only Git LFS's pointer to the image. Run `git lfs pull`"
    for name, start in _OTHER_FORMATS.items():
        if name not in Image.OPEN and re.match(start, data, re.DOTALL):
            return f"it is in the {name} format, which cannot be read here. {_CONVERT}"
    return "it is not an image in a known format, or its header is damaged"


def _unusual_jpeg(data: bytes) -> str | None:
    header = jpeg_header.parse(data)
    if header is None or not data.endswith(jpeg_header.END_OF_IMAGE):
        return None
    if max(header.width, header.height) > LONGEST_JPEG_SIDE:
        return f"a JPEG with a side of more than {LONGEST_JPEG_SIDE:,} pixels"
    if header.frame_marker in _JPEG_PROCESSES:
        return f"a {_JPEG_PROCESSES[header.frame_marker]} JPEG"
    if header.precision == 12:
        return "a 12-bit JPEG"
    if header.components == 2:
        return "a JPEG of two channels"
    return "a JPEG that gives its height only at its end" if header.height == 0 else None


def _unusual_tiff(data: bytes) -> str | None:
    if not data.startswith(tuple(TiffImagePlugin.PREFIXES)):
        return None
    with contextlib.suppress(Exception), quiet():  # Then it is damaged after all.
        stream = io.BytesIO(data)
        tags = TiffImagePlugin.ImageFileDirectory_v2(stream.read(16 if data[2] == 43 else 8))  # 43 marks BigTIFF.
        stream.seek(tags.next)
        tags.load(stream)
        if (compression := tags.get(ExifTags.Base.Compression, 1)) not in TiffImagePlugin.COMPRESSION_INFO:
            return f"a TIFF with compression number {compression}"
        try:
            TiffImagePlugin.TiffImageFile(io.BytesIO(data))
        except SyntaxError as error:
            if re.search("unknown pixel mode|samples per pixel", str(error)):
                channels, bits = tags.get(ExifTags.Base.SamplesPerPixel, 1), tags[ExifTags.Base.BitsPerSample][0]
                return f"a TIFF with {channels} x {bits} bits a pixel"
    return None
