"""The pixels of a Pillow image, with a remark on whatever a viewer would show differently."""

import contextlib
import warnings
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image

from .._utils.changes import is_collecting, remark
from .rendering import FLOAT, Decoded


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Pillow's own limit on pixels is below ours, and it warns about broken EXIF data.

    Both settings are the whole process's, so they are changed only in the writer, which collects remarks.
    """
    if not is_collecting():
        yield
        return
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def decode_pillow(image: Image.Image) -> Decoded:
    """The colours are those of `image.convert("RGB")`, except for deep grey, which Pillow would clip at 255."""
    image.load()
    remark_on_profile(image.info.get("icc_profile"))
    if is_deep_grey(image):
        return _deep_grey(image)
    if image.mode in ("CMYK", "LAB"):
        remark(f"Converted {image.mode} to RGB by Pillow's formula, which can shift colours")
    if image.has_transparency_data:
        pixels = np.asarray((image.convert("LA") if image.mode == "La" else image).convert("RGBA"))
        return Decoded(pixels[:, :, :3], alpha=pixels[:, :, 3])
    return Decoded(np.asarray(image if image.mode == "RGB" else image.convert("RGB")))


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def remark_on_frames(image: Image.Image) -> None:
    # A camera's MPO has a preview or a depth map as its second picture, which nobody misses.
    with contextlib.suppress(Exception):  # The later frames may be damaged.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            remark("Kept only one frame or page of several")


def remark_on_profile(profile: bytes | None) -> None:
    is_rgb = isinstance(profile, bytes) and profile[16:20] == b"RGB "  # ICC.1, 7.2.6
    if profile and is_rgb and not any("sRGB".encode(encoding) in profile for encoding in ("ascii", "utf-16-be")):
        remark("Ignored a colour profile other than sRGB, as torchvision does")


def orientation(data: bytes | None) -> int:
    """The orientation in EXIF data, from 1 to 8. It is 1, which means upright, if there is none."""
    if not data:
        return 1
    exif = Image.Exif()
    with contextlib.suppress(Exception), quiet():  # EXIF data is often broken.
        exif.load(data)
        return int(tag) if (tag := exif[ExifTags.Base.Orientation]) in range(2, 9) else 1
    return 1


def remark_on_turn(is_turned: bool) -> None:
    if is_turned:
        remark("Turned these upright, as their EXIF tag says")
    else:
        remark("Ignored EXIF rotation, so these are rotated differently than in an image viewer")


def turned_upright(pixels: np.ndarray, tag: int) -> np.ndarray:
    """A view of the pixels as a viewer shows them, given their EXIF orientation."""
    pixels = pixels.swapaxes(0, 1) if tag in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if tag in (3, 4, 7, 8) else 1, :: -1 if tag in (2, 3, 6, 7) else 1]


def _deep_grey(image: Image.Image) -> Decoded:
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    bits = 16 if image.mode.startswith("I;16") or image.format in ("PNG", "PPM") else 32
    bits = max(tags.get(ExifTags.Base.BitsPerSample, (bits,))[0], 8)
    if image.mode == "I" and tags and tags.get(ExifTags.Base.SampleFormat, (1,))[0] == 1:
        values = values.view(np.uint32)  # Pillow has no mode for unsigned 32 bits.
    white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0  # Pillow sees to it only up to 8 bits.
    return Decoded(values, FLOAT if image.mode == "F" else bits, white_is_zero=white_is_zero)
