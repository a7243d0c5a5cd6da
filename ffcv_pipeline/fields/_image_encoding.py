"""From what a dataset calls an image to RGB pixels, and between those and a stored JPEG."""

from typing import Any

import cv2
import numpy as np
from PIL import Image

from ._values import as_array

_MCUS_BETWEEN_RESTARTS = 1  # What lets the loader decode only the blocks under a crop.
_LONGEST_JPEG_SIDE = 65500  # libjpeg's limit
_DECODE_AS_RGB = getattr(cv2, "IMREAD_COLOR_RGB", None)  # since OpenCV 4.11


def to_rgb(image: Any) -> np.ndarray:
    """H x W x 3 uint8 from a PIL image, or from an array of grey or colour, with or without alpha, which is dropped."""
    pixels = _pillow_pixels(image) if isinstance(image, Image.Image) else as_array(image)
    if pixels.ndim == 0:
        raise TypeError(f"expected a PIL image or a uint8 array, got {type(image).__name__}. Decode the image first")
    if pixels.dtype != np.uint8:
        raise TypeError(f"expected uint8 pixels, got {pixels.dtype}. Scale them to 0..255 and convert them")
    if pixels.ndim == 2:
        pixels = pixels[:, :, None]
    if pixels.ndim != 3 or pixels.shape[2] > 4 or pixels.size == 0:
        hint = ". Move the channels to the last axis" if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) else ""
        raise ValueError(f"expected an image of height x width x 3, got shape {np.shape(image)}{hint}")
    if pixels.shape[2] < 3:
        pixels = pixels[:, :, :1].repeat(3, axis=2)
    return np.ascontiguousarray(pixels[:, :, :3])


def _pillow_pixels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        # Pillow would clip these at 255. It keeps the high byte of 16-bit colour, so do the same for grey.
        return (np.asarray(image) >> 8).astype(np.uint8)
    if image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # The same colours, without Pillow's warning.
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def shrink(pixels: np.ndarray, max_resolution: int | None) -> np.ndarray:
    height, width = pixels.shape[:2]
    if max_resolution is None or max(height, width) <= max_resolution:
        return pixels
    ratio = max_resolution / max(height, width)  # In floating point, so that sizes agree with FFCV's to the pixel.
    size = max(int(width * ratio), 1), max(int(height * ratio), 1)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def encode_jpeg(pixels: np.ndarray, quality: int) -> np.ndarray:
    """Baseline 4:2:0 with the standard Huffman tables, and restart markers."""
    if max(pixels.shape) > _LONGEST_JPEG_SIDE:
        raise ValueError(f"a JPEG cannot have a side of {max(pixels.shape):,} pixels. Set a maximum resolution")
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_RST_INTERVAL, _MCUS_BETWEEN_RESTARTS]
    encoded, data = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)
    if not encoded:
        raise ValueError("OpenCV could not encode the image as JPEG")
    return data.reshape(-1)


def decode_rgb(data: np.ndarray) -> np.ndarray | None:
    """OpenCV's pixels for an encoded image, ignoring EXIF rotation, or None if it cannot decode it."""
    try:
        pixels = cv2.imdecode(data, (_DECODE_AS_RGB or cv2.IMREAD_COLOR) | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error:
        return None
    return pixels if pixels is None or _DECODE_AS_RGB else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
