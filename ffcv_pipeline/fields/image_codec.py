"""From what a dataset calls an image to RGB pixels, and between those and a stored value."""

import os
from typing import Any

import numpy as np
from PIL import Image

from .._utils.changes import remark
from ..format import jpeg_header
from ..format.layout import MODE_RAW
from ..imaging.decoding import UnreadableImage, decode_image
from ..imaging.opencv import decode_rgb, encode_jpeg, shrink
from ..imaging.pillow import TRANSPARENCY, orient, orientation, pillow_pixels, remark_on_frames
from .conversions import as_array

__all__ = ["decode_rgb", "encode_jpeg", "shrink", "to_rgb"]


def to_rgb(image: Any) -> np.ndarray:
    """H x W x 3 uint8 from a PIL image, a path, a file's bytes, or an array of grey or colour. Alpha is dropped."""
    if type(image) is np.ndarray and image.shape[2:] == (3,) and image.dtype == np.uint8 and image.size:
        return np.ascontiguousarray(image)
    if isinstance(image, str | os.PathLike | bytes | bytearray | memoryview):
        image = _decoded(image)
    if isinstance(image, Image.Image):
        remark_on_frames(image)
        image = orient(pillow_pixels(image), orientation(image.info.get("exif")), upright=False)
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
    if pixels.shape[2] in (2, 4) and pixels[:, :, -1].min() < 255:
        remark(TRANSPARENCY)
    if pixels.shape[2] < 3:
        pixels = pixels[:, :, :1].repeat(3, axis=2)
    return np.ascontiguousarray(pixels[:, :, :3])


def _decoded(image: Any) -> np.ndarray:
    is_path = isinstance(image, str | os.PathLike)
    what = f"the image {os.fsdecode(image):.300}" if is_path else "the image's bytes"
    try:
        if not is_path:
            return decode_image(bytes(image))
        if os.path.exists(image) and not os.path.isfile(image):  # Reading a named pipe would wait.
            raise UnreadableImage("it is not a regular file")
        with open(image, "rb") as file:
            return decode_image(file.read())
    except UnreadableImage as error:
        raise ValueError(f"cannot use {what}: {error}") from error
    except OSError as error:
        raise ValueError(f"cannot read {what} ({error.strerror})") from error


def read_image(row: Any, data: np.ndarray) -> np.ndarray:
    """From an image's metadata and its stored bytes. Raises ValueError if those make no sense."""
    height, width = int(row["height"]), int(row["width"])
    if row["mode"] == MODE_RAW:
        return data.reshape(height, width, 3)
    encoded = data.tobytes()
    header = jpeg_header.parse(encoded)  # First, so that a false size takes no memory.
    if header is None or (header.height, header.width) != (height, width):
        raise ValueError(f"it is not a JPEG of {width} x {height} pixels")
    pixels = decode_rgb(data) if jpeg_header.END_OF_IMAGE in encoded else None
    if pixels is None:
        raise ValueError("its JPEG is damaged")
    return pixels
