"""Whether a photo with an EXIF rotation was annotated upright, as a viewer shows it, or as it is stored."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...errors import DatasetError, SampleError
from ...format.extension import checksum_of_pieces
from ...imaging.decoding import UnreadableImage, orientation_of, stored_size
from ..listing import SeekableImages, Size, read
from ..user_cache import cache_path, cached

_HEADER_BYTES = 1 << 18
_ENOUGH_PHOTOS = 16


class _Survey(NamedTuple):
    """What the photos that fit only one way have shown."""

    upright: int
    stored: int
    with_upright_size: int


class Annotations(ABC):
    """The annotations of one split's `images`."""

    images: SeekableImages

    @abstractmethod
    def stated_size(self, index: int) -> Size | None:
        """The size that the annotations give the image, if they give one."""

    @abstractmethod
    def fits_upright(self, index: int, stored: Size, upright: Size) -> bool | None:
        """What this image's own annotations, or the tool that made them, show. None if they fit either way."""

    @abstractmethod
    def signature(self) -> Iterable[bytes]:
        """Bytes that would change if the annotations did."""

    def modified(self) -> int:
        """When a file of annotations last changed, if the signature does not cover all their bytes."""
        return 0

    def is_upright(self, index: int, stored: Size, upright: Size) -> bool:
        """Where an image's own annotations fit either way, the other photos decide, if they agree."""
        if (verdict := self.fits_upright(index, stored, upright)) is not None:
            return verdict
        survey = self._survey
        if survey.with_upright_size and self.stated_size(index) == stored != upright:
            return False  # This tool states the size that it showed.
        if bool(survey.upright) != bool(survey.stored):
            return bool(survey.upright)
        raise DatasetError(
            f"{self.images.where(index)} has an EXIF rotation, and its annotations do not show whether they were drawn "
            "on the rotated picture. Add --upright if your tool showed photos as an image viewer does, or --no-upright "
            "if it showed them as they are stored. `ffcv-pipeline preview` draws the result."
        )

    def check_size(self, index: int, size: Size, where: str) -> None:
        """Raises SampleError if `where` states another size. Some tools state the size before rotation."""
        stated = self.stated_size(index)
        if stated is None or stated == size:
            return
        stored = self._size_if_sideways(index) if stated == size[::-1] else None
        if stored is None or self.fits_upright(index, stored, stored[::-1]) not in (None, size != stored):
            raise SampleError(
                f"it is {size[1]} x {size[0]} pixels, but {where} says {stated[1]} x {stated[0]}, so its annotations "
                "would not fit"
            )

    @cached_property
    def _survey(self) -> _Survey:
        """It reads headers, only once a photo needs it, and in one process for all."""
        sizes, modified = self.images.stat()
        state = checksum_of_pieces([self.images.names.data, sizes, *self.signature()])
        path = cache_path("rotation", self.images.where(0), state, modified, self.modified())
        return _Survey(*cached(path, lambda: {"counts": np.array(self._take_survey())})["counts"].tolist())

    def _take_survey(self) -> _Survey:
        verdicts, with_upright_size = [], 0
        for index in range(len(self.images.names)):
            if stored := self._size_if_sideways(index):
                with contextlib.suppress(SampleError):
                    if (verdict := self.fits_upright(index, stored, stored[::-1])) is not None:
                        verdicts.append(verdict)
                        with_upright_size += self.stated_size(index) == stored[::-1] != stored
            if len(verdicts) == _ENOUGH_PHOTOS:
                break
        return _Survey(verdicts.count(True), verdicts.count(False), with_upright_size)

    def _size_if_sideways(self, index: int) -> Size | None:
        """The stored size of a photo that EXIF rotates by a quarter turn."""
        with contextlib.suppress(SampleError, UnreadableImage):  # It is reported when its turn comes.
            extent = self.images.extent(index)
            for data in map(read, (extent._replace(size=_HEADER_BYTES), extent)):
                with contextlib.suppress(UnreadableImage):
                    size = stored_size(data)
                    return size if orientation_of(data) > 4 else None
        return None


def fits_by_reach(right: float, bottom: float, stored: Size, upright: Size) -> bool | None:
    """For annotations that reach this far: True if they lie only in the upright image, False if only in the stored."""
    in_stored, in_upright = (
        is_within(right, width) and is_within(bottom, height) for height, width in (stored, upright)
    )
    return None if in_stored == in_upright else in_upright


def is_within(coordinate: float, length: float) -> bool:
    """Tools round, count from 1, and let a box be dragged a little over the edge."""
    slack = 1 + length / 100
    return -slack <= coordinate <= length + slack
