"""Shrinking RGB pixels, and turning them into a stored JPEG and back."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator

import cv2
import numpy as np

from .._utils.limits import shortage

LONGEST_JPEG_SIDE = 65500  # libjpeg's limit
_MCUS_BETWEEN_RESTARTS = 1  # What lets the loader decode only the blocks under a crop.
_DECODE_AS_RGB = getattr(cv2, "IMREAD_COLOR_RGB", None)  # since OpenCV 4.11


def shrunk_size(
    size: tuple[int, int], max_resolution: int | None, max_short_side: int | None = None
) -> tuple[int, int]:
    """The height and width at which neither the longer nor the shorter side is over its limit."""
    if max_short_side is not None and min(size) > max_short_side:
        height, width = (int(side * max_short_side // min(size)) for side in size)
        if max_resolution is None or max(height, width) <= max_resolution:
            return height, width
    if max_resolution is None or max(size) <= max_resolution:
        return size
    ratio = max_resolution / max(size)  # In floating point, so that sizes agree with FFCV's to the pixel.
    return max(int(size[0] * ratio), 1), max(int(size[1] * ratio), 1)


def shrink(pixels: np.ndarray, max_resolution: int | None, max_short_side: int | None = None) -> np.ndarray:
    size = shrunk_size((pixels.shape[0], pixels.shape[1]), max_resolution, max_short_side)
    return pixels if size == pixels.shape[:2] else cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_AREA)


def encode_jpeg(pixels: np.ndarray, quality: int) -> np.ndarray:
    """Baseline 4:2:0 with the standard Huffman tables, and restart markers."""
    if max(pixels.shape) > LONGEST_JPEG_SIDE:
        raise ValueError(f"a JPEG cannot have a side of {max(pixels.shape):,} pixels. Set a maximum resolution")
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_RST_INTERVAL, _MCUS_BETWEEN_RESTARTS]
    encoded, data = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)
    if not encoded:
        raise ValueError("OpenCV could not encode the image as JPEG")
    return data.reshape(-1)


def decode_rgb(data: np.ndarray) -> np.ndarray | None:
    """OpenCV's pixels for an encoded image, ignoring EXIF rotation, or None if it cannot make sense of the data.

    Raises MemoryError, or ValueError if the image is larger than OpenCV accepts. Neither means that it is damaged.
    """
    try:
        pixels = cv2.imdecode(data, (_DECODE_AS_RGB or cv2.IMREAD_COLOR) | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error as error:
        if shortage(error):
            raise MemoryError("OpenCV has no room for the image") from error
        if "CV_IO_MAX_IMAGE" in str(error):
            raise ValueError(
                "it is larger than OpenCV accepts. Raise that limit with the environment variable "
                f"OPEN{re.findall('CV_IO_MAX_IMAGE_[A-Z]+', str(error))[0]}"
            ) from error
        return None
    return pixels if pixels is None or _DECODE_AS_RGB else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


@contextlib.contextmanager
def complaints() -> Iterator[list[str]]:
    """A list that afterwards holds the lines written to standard error meanwhile, as many as fit in a pipe.

    libjpeg decodes what it can of a damaged JPEG, and OpenCV lets it complain only there. The redirection is for the
    whole process, so this is for the commands and the writer's workers.
    """
    lines: list[str] = []
    sys.stderr.flush()
    descriptors = [*os.pipe()]
    try:
        heard, said = descriptors
        os.set_blocking(heard, False)
        os.set_blocking(said, False)
        descriptors.append(original := os.dup(2))
        os.dup2(said, 2)
        try:
            yield lines
        finally:
            os.dup2(original, 2)
        os.close(descriptors.pop(1))  # Reading an empty pipe now gives no bytes, which is quicker than an error.
        with contextlib.suppress(BlockingIOError):  # A process that was forked meanwhile holds it open.
            lines += os.read(heard, 1 << 16).decode(errors="replace").strip().splitlines()
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
