"""From what a dataset calls an image to RGB pixels, and between those and a stored value."""

import os
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..format import jpeg_header
from ..format.layout import MODE_RAW
from ..imaging.decoding import UnreadableImage, decode_image, orientation_of
from ..imaging.opencv import decode_rgb, encode_jpeg, shrink
from ..imaging.pillow import decode_pillow, orientation, remark_on_frames, remark_on_turn, turned_upright
from ..imaging.rendering import Decoded, Rendering, render
from .conversions import as_array

__all__ = ["decode_rgb", "encode_jpeg", "shrink", "to_rgb"]


class ImageFile(NamedTuple):
    """The bytes that were at a path."""

    path: str
    data: bytes


def read_file(path: str | os.PathLike[str]) -> ImageFile:
    """Raises ValueError."""
    name = f"{os.fsdecode(path):.300}"
    if os.path.exists(path) and not os.path.isfile(path):  # Reading a named pipe would wait.
        raise ValueError(f"cannot use the image {name}: it is not a regular file")
    try:
        with open(path, "rb") as file:
            return ImageFile(name, file.read())
    except OSError as error:
        raise ValueError(f"cannot read the image {name} ({error.strerror})") from error


def to_rgb(image: Any, rendering: Rendering, upright: bool | None) -> np.ndarray:
    """H x W x 3 uint8 from a PIL image, a path, a file's bytes, or an array of grey or colour.

    If `upright` is None, an image with an EXIF rotation is refused.
    """
    if type(image) is np.ndarray and image.shape[2:] == (3,) and image.dtype == np.uint8 and image.size:
        return np.ascontiguousarray(image)
    if isinstance(image, str | os.PathLike):
        image = read_file(image)
    if isinstance(image, ImageFile | bytes | bytearray | memoryview):
        data = image.data if isinstance(image, ImageFile) else bytes(image)
        try:
            pixels, tag = decode_image(data, rendering), orientation_of(data)
        except UnreadableImage as error:
            what = f"the image {image.path}" if isinstance(image, ImageFile) else "the image's bytes"
            raise ValueError(f"cannot use {what}: {error}") from error
    elif isinstance(image, Image.Image):
        remark_on_frames(image)
        pixels, tag = render(decode_pillow(image), rendering), orientation(image.info.get("exif"))
    else:
        pixels, tag = render(_from_array(image), rendering), 1
    return np.ascontiguousarray(turned_upright(pixels, orientation_to_apply(tag, upright)))


def orientation_to_apply(tag: int, upright: bool | None) -> int:
    if tag != 1:
        if upright is None:
            raise ValueError(
                "its EXIF tag turns it, so its annotations may be for either way. Give the RGBImageField upright=True "
                "if they were made as a viewer shows it, or upright=False if as it is stored"
            )
        remark_on_turn(upright)
    return tag if upright else 1


def _from_array(image: Any) -> Decoded:
    pixels = as_array(image)
    if pixels.ndim == 0:
        raise TypeError(f"expected a PIL image, a uint8 array, a path or a file's bytes, got {type(image).__name__}")
    if pixels.dtype != np.uint8:
        raise TypeError(f"expected uint8 pixels, got {pixels.dtype}. Scale them to 0..255 and convert them")
    if pixels.ndim == 2:
        pixels = pixels[:, :, None]
    if pixels.ndim != 3 or pixels.shape[2] > 4 or pixels.size == 0:
        hint = ". Move the channels to the last axis" if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) else ""
        raise ValueError(f"expected an image of height x width x 3, got shape {np.shape(image)}{hint}")
    colours = pixels[:, :, 0] if pixels.shape[2] < 3 else pixels[:, :, :3]
    return Decoded(colours, alpha=pixels[:, :, -1] if pixels.shape[2] in (2, 4) else None)


def read_image(row: Any, data: np.ndarray) -> np.ndarray:
    """From an image's metadata and its stored bytes. Raises ValueError if those make no sense."""
    height, width = int(row["height"]), int(row["width"])
    if row["mode"] == MODE_RAW:
        return data.reshape(height, width, 3)
    encoded, tag = data.tobytes(), int(row["orientation"]) if "orientation" in row.dtype.names else 1
    if tag > 4:  # The row of a turned photo has its upright size.
        height, width = width, height
    header = jpeg_header.parse(encoded)  # First, so that a false size takes no memory.
    if header is None or (header.height, header.width) != (height, width):
        raise ValueError(f"it is not a JPEG of {width} x {height} pixels")
    pixels = decode_rgb(data) if jpeg_header.END_OF_IMAGE in encoded else None
    if pixels is None:
        raise ValueError("its JPEG is damaged")
    return np.ascontiguousarray(turned_upright(pixels, tag))
