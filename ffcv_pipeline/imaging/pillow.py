"""The RGB pixels of a Pillow image, with a remark on whatever a viewer would show otherwise."""

import contextlib
import warnings

import numpy as np
from PIL import ExifTags, Image

from .._utils.changes import remark
from .depth import to_8_bits

TRANSPARENCY = "Dropped transparency, which shows whatever colour lay under it"
ROTATION = "Ignored EXIF rotation, as torchvision does, so these lie otherwise than in a viewer"


def pillow_pixels(image: Image.Image) -> np.ndarray:
    """Those of `image.convert("RGB")`, except for deep grey, which Pillow would clip at 255."""
    image.load()  # First, because Pillow turns a TIFF upright as it loads it, and then drops the tag.
    remark_on_metadata(image.info.get("exif"), image.info.get("icc_profile"))
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return _deep_grey(image)[:, :, None].repeat(3, axis=2)
    if image.mode in ("CMYK", "LAB"):
        remark(f"Converted {image.mode} to RGB by Pillow's formula, which can shift colours")
    if image.has_transparency_data:
        image = image if image.mode in ("RGBA", "RGBa", "La") else image.convert("RGBA")
        if np.asarray(image)[:, :, -1].min() < 255:
            remark(TRANSPARENCY)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def remark_on_frames(image: Image.Image) -> None:
    # A camera's MPO has a preview or a depth map as its second picture, which nobody misses.
    with contextlib.suppress(Exception):  # The later frames may be damaged.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            remark("Kept only one frame or page of several")


def remark_on_metadata(exif: bytes | None, profile: bytes | None) -> None:
    if exif and orientation(exif) in range(2, 9):
        remark(ROTATION)
    is_rgb = isinstance(profile, bytes) and profile[16:20] == b"RGB "  # ICC.1, 7.2.6
    if profile and is_rgb and not any("sRGB".encode(encoding) in profile for encoding in ("ascii", "utf-16-be")):
        remark("Ignored a colour profile other than sRGB, as torchvision does")


def orientation(data: bytes) -> object:
    exif = Image.Exif()
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):  # EXIF data is often broken.
        exif.load(data)
        return exif.get(ExifTags.Base.Orientation)
    return None


def turned_upright(pixels: np.ndarray, tag: object) -> np.ndarray:
    """A view of the pixels as a viewer shows them, given their EXIF orientation."""
    pixels = pixels.swapaxes(0, 1) if tag in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if tag in (3, 4, 7, 8) else 1, :: -1 if tag in (2, 3, 6, 7) else 1]


def _deep_grey(image: Image.Image) -> np.ndarray:
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    bits = 16 if image.mode.startswith("I;16") or image.format in ("PNG", "PPM") else 32
    bits = max(tags.get(ExifTags.Base.BitsPerSample, (bits,))[0], 8)
    if image.mode == "I" and tags and tags.get(ExifTags.Base.SampleFormat, (1,))[0] == 1:
        values = values.view(np.uint32)  # Pillow has no mode for unsigned 32 bits.
    pixels = to_8_bits(values, bits)
    white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0  # Pillow sees to it only up to 8 bits.
    return 255 - pixels if white_is_zero else pixels
