"""The one scale for a dataset's images of more than 8 bits."""

import contextlib
import itertools
import threading
from collections.abc import Callable

import numpy as np
import xxhash

from .._utils.progress import Progress
from ..errors import DatasetError, SampleError
from ..imaging.decoding import UnreadableImage, decode_deep
from ..imaging.rendering import PixelRange, extremes, fitting_range
from .files import in_threads
from .listing import Content, Images, Split, read
from .user_cache import Arrays, cache_path, cached

_IMAGES_AT_ONCE = 64


class PixelRanges:
    """Gives the range for a number of bits. The training split's serves the others too.

    The pass over the images is made when the first deep one is met, so other datasets pay nothing. Its result is kept
    in the user's cache.
    """

    def __init__(self, images: Images, training: Callable[[], Split | None]) -> None:
        self._images, self._training = images, training
        self._ranges: dict[int, PixelRange] = {}
        self._measured, self._lock = 0, threading.Lock()

    def __call__(self, bits: int) -> PixelRange | None:
        with self._lock:
            for images in (self._training_images, lambda: self._images)[self._measured :]:
                if bits not in self._ranges:
                    self._ranges = _ranges_of(images()) | self._ranges
                    self._measured += 1
            return self._ranges.get(bits)

    def _training_images(self) -> Images | None:
        with contextlib.suppress(DatasetError):  # Only its list of classes may be here.
            return training.read(1).images if (training := self._training()) else None
        return None


def _ranges_of(images: Images | None) -> dict[int, PixelRange]:
    if images is None or not images.names:
        return {}
    sizes, modified = images.stat()
    version = xxhash.xxh3_128_hexdigest(images.names.data + sizes.tobytes()), modified
    rows = cached(cache_path("extremes", images.where(0), version), lambda: _measure(images))["rows"]
    return {int(bits): fitting_range(int(bits), low, high) for bits, low, high in rows.tolist()}


def _measure(images: Images) -> Arrays:
    """A row for each number of bits, with the darkest and the brightest value."""
    indices = np.flatnonzero([not name.lower().endswith((".jpg", ".jpeg")) for name in images.names])
    contents = (content for _, content in images.fetch(indices, None))
    found: dict[int, PixelRange] = {}
    with Progress("Measuring the range of deep images", len(indices)) as progress:
        while batch := [*itertools.islice(contents, _IMAGES_AT_ONCE)]:
            for bits, (low, high) in filter(None, in_threads(_extremes_of, batch)):
                lowest, highest = found.get(bits, (low, high))
                found[bits] = min(low, lowest), max(high, highest)
            progress.advance(len(batch))
    return {"rows": np.array([(bits, *values) for bits, values in found.items()], np.float64)}


def _extremes_of(content: Content) -> tuple[int, PixelRange] | None:
    with contextlib.suppress(SampleError, UnreadableImage):  # A bad image is reported when its turn comes.
        if deep := decode_deep(read(content)):
            return deep.bits, extremes(deep.values)
    return None
