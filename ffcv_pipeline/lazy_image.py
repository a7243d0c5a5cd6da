"""PIL images that decode only what a crop or a resize needs."""

import contextlib
import fcntl
import functools
import io
import operator
import os
import sys
import threading
from typing import IO, Any, cast

import numpy as np
from PIL import Image, JpegImagePlugin

from .kernels.decode import decode_image
from .kernels.resize import filters
from .kernels.sample import CACHE_SIZE, DONE, STEP, WORKSPACE

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
Box = tuple[int, int, int, int]  # Left, top, right and bottom, as in Pillow.

_FILTERS: dict[Any, int] = {
    None: filters.BICUBIC,
    Image.Resampling.BILINEAR: filters.BILINEAR,
    Image.Resampling.BICUBIC: filters.BICUBIC,
    Image.Resampling.LANCZOS: filters.LANCZOS,
}
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_CACHE_LINE, _FIRST_SCRATCH = 64, 2 << 20


def open_image(source: Source) -> Image.Image:
    """`PIL.Image.open`, but `convert("RGB")`, `crop` and `resize` of a baseline JPEG decode only what they need.

    `source` is a path, the bytes of a file, or a binary file object. As the `loader=` of a torchvision dataset, it also
    converts to RGB, as the loader that it replaces does.
    """
    is_loader = sys._getframe(1).f_globals.get("__name__", "").startswith("torchvision.datasets.")  # noqa: SLF001
    return open_rgb(source) if is_loader else _open(source)


def open_rgb(source: Source) -> Image.Image:
    with _open(source) as image:
        return image.convert("RGB")


@functools.cache
def compile_decoder() -> None:
    """Processes take turns, so that one of them compiles and the others find its result in the disk cache."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Not every file system has locks.
            lock = stack.enter_context(open(__file__, "rb"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # A forked child would keep it past the closing.
        decode_image.address  # noqa: B018


def _open(source: Source) -> Image.Image:
    file = io.BytesIO(source) if isinstance(source, bytes | bytearray | memoryview) else source
    image: Any = Image.open(file)
    if type(image) is not JpegImagePlugin.JpegImageFile or image.mode == "CMYK" or image.info.get("progressive"):
        return image
    assert image.fp is not None
    image.fp.seek(0)
    data = image.fp.read()
    # A crop near the top would decode from a truncated file too, which Pillow refuses.
    if not data.endswith(_END_OF_IMAGE) and data.rfind(_END_OF_IMAGE) < data.rfind(_START_OF_SCAN):
        return image
    if image.fp is not file:
        image.fp.close()
    image.fp, image.__class__ = io.BytesIO(data), _LazyJpegFile
    return cast(_Lazy, image).defer(_Jpeg(data, image.size, image.mode), (0, 0, *image.size))


class _Decoder(threading.local):
    """Each thread's memory for the kernel. No lock or thread is involved, so a forked child can go on using it."""

    def __init__(self) -> None:
        self._workspace, self._step = np.zeros(1, WORKSPACE), np.zeros(1, STEP)
        self._parameters = np.zeros(1, decode_image.parameters)
        self._parameters["allows_excess"], self._step["parameters"] = True, self._parameters.ctypes.data
        self._given = self._parameters[
            [
                "address",
                "size",
                "is_raw",
                "image_height",
                "image_width",
                "top",
                "left",
                "height",
                "width",
                "interpolation",
            ]
        ]
        self._allocate(_FIRST_SCRATCH)

    def decode(
        self, stored: np.ndarray, stored_size: tuple[int, int], box: Box, shape: tuple[int, int, int], kind: int
    ) -> np.ndarray | None:
        """`stored` is a JPEG's bytes or RGB pixels. The result is None if the kernel leaves the image to Pillow."""
        compile_decoder()
        (left, top, right, bottom), pixels = box, np.empty(shape, np.uint8)
        image = stored.ctypes.data, stored.size, stored.ndim > 1, *stored_size[::-1]
        self._given[0] = *image, top, left, bottom - top, right - left, kind
        self._step["target"] = pixels.ctypes.data, pixels.size, pixels.size, *shape
        while (result := decode_image(self._step.ctypes.data, 0, self._workspace.ctypes.data)) < 0:
            self._allocate((len(self._memory) - result) * 5 // 4)
        return pixels if result == DONE else None

    def _allocate(self, size: int) -> None:
        self._memory = np.zeros(_CACHE_LINE + CACHE_SIZE + size, np.uint8)
        start = self._memory.ctypes.data + -self._memory.ctypes.data % _CACHE_LINE
        self._workspace[["cache", "address", "size"]] = start, start + CACHE_SIZE, size


_DECODER = _Decoder()


class _Jpeg:
    """A file, which the lazy images made from it share."""

    def __init__(self, data: bytes, size: tuple[int, int], mode: str) -> None:
        self._data, self.size, self._mode = data, size, mode
        self._stored: np.ndarray | None = np.frombuffer(data, np.uint8)
        self._whole: Image.Image | None = None
        self._views = 0

    def resized(self, box: Box, size: tuple[int, int], mode: str, kind: int) -> Image.Image | None:
        """None if the kernel cannot decode the file."""
        self._views += 1
        if self._views == 2 and mode == "RGB" and self._stored is not None:  # More will follow: decode only once more.
            whole = 0, 0, *self.size
            self._stored = _DECODER.decode(self._stored, self.size, whole, (*self.size[::-1], 3), filters.AREA)
        if self._stored is None or (self._stored.ndim > 1 and mode != "RGB"):
            return None
        pixels = _DECODER.decode(self._stored, self.size, box, (*size[::-1], len(mode)), kind)
        if pixels is None:
            self._stored = None
        return None if pixels is None else Image.frombytes(mode, size, pixels.data.cast("B"))

    def cropped(self, box: Box, mode: str) -> Image.Image:
        """A new image. All of the file is Pillow's own decoding, and so is a part that the kernel gives up on."""
        size = box[2] - box[0], box[3] - box[1]
        if size != self.size and self._whole is None and (part := self.resized(box, size, mode, filters.AREA)):
            return part
        if self._whole is None:
            self._whole = Image.open(io.BytesIO(self._data))
        part = self._whole.crop(box)
        return part if mode == self._mode else part.convert(mode)


class _Lazy(Image.Image):
    """Stands for the `_box` of a `_jpeg` until its pixels are loaded, and is an ordinary image from then on."""

    _jpeg: _Jpeg | None = None
    _box: Box

    def defer(self, jpeg: _Jpeg, box: Box) -> Image.Image:
        self._jpeg, self._box = jpeg, box
        return self

    def copy(self) -> Image.Image:
        return self._view(self._box, self.mode) if self._jpeg else super().copy()

    def convert(self, mode: str | None = None, *arguments: Any, **keywords: Any) -> Image.Image:
        if self._jpeg and mode in (self.mode, "RGB") and not arguments and not keywords:
            return self._view(self._box, mode)
        return super().convert(mode, *arguments, **keywords)

    def crop(self, box: Any = None) -> Image.Image:
        if self._jpeg and box is not None and len(box) == 4:
            left, top, right, bottom = (int(round(side)) for side in box)  # noqa: RUF046  NumPy's may round to floats.
            if 0 <= left < right <= self.width and 0 <= top < bottom <= self.height:
                x, y = self._box[:2]
                return self._view((x + left, y + top, x + right, y + bottom), self.mode)
        return super().crop(box)

    def resize(self, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None) -> Image.Image:
        if self._jpeg and resample in _FILTERS and box is None and reducing_gap is None:
            width, height = map(operator.index, size)
            if (width, height) == self.size:
                return self.copy()
            if min(width, height) > 0 and (
                resized := self._jpeg.resized(self._box, (width, height), self.mode, _FILTERS[resample])
            ):
                resized.info = self.info.copy()
                return resized
        return super().resize(size, resample, box, reducing_gap)

    def close(self) -> None:
        self._jpeg = None
        super().close()

    def __eq__(self, other: object) -> bool:
        """Pillow's test, without its demand that the classes are the same."""
        return isinstance(other, Image.Image) and Image.Image.__getstate__(self) == Image.Image.__getstate__(other)

    def _view(self, box: Box, mode: str) -> Image.Image:
        assert self._jpeg is not None
        return _LazyCrop(mode, (box[2] - box[0], box[3] - box[1]), self.info.copy()).defer(self._jpeg, box)


class _LazyJpegFile(_Lazy, JpegImagePlugin.JpegImageFile):
    """Pillow's own image of the file, which loads as that does."""

    def load(self) -> Any:
        self._jpeg = None
        return super().load()

    def draft(self, *arguments: Any, **keywords: Any) -> Any:
        self._jpeg = None
        return super().draft(*arguments, **keywords)

    def thumbnail(self, *arguments: Any, **keywords: Any) -> None:
        self._jpeg = None
        super().thumbnail(*arguments, **keywords)


class _LazyCrop(_Lazy):
    def __init__(self, mode: str, size: tuple[int, int], info: dict[Any, Any]) -> None:
        super().__init__()
        self._mode, self._size, self.info = mode, size, info

    def load(self) -> Any:
        if self._jpeg:
            self.im, self._jpeg = self._jpeg.cropped(self._box, self.mode).im, None
        return super().load()

    def thumbnail(self, *arguments: Any, **keywords: Any) -> None:
        self.load()  # Pillow replaces the pixels without loading them.
        super().thumbnail(*arguments, **keywords)

    def frombytes(self, *arguments: Any, **keywords: Any) -> None:
        self.load()
        super().frombytes(*arguments, **keywords)
