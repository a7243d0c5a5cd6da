"""Why Pillow could not read an image. A sound one of a kind that it does not know must not be called damaged."""

import contextlib
import io
import re

from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from ..format import jpeg_header
from .opencv import LONGEST_JPEG_SIDE
from .pillow import quiet

_CONVERT = "Save it as an ordinary JPEG or PNG"
_OTHER_FORMATS = {
    "HEIC": rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)",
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
