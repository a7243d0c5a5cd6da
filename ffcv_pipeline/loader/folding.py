"""Folding a Resize, a crop or both into the plain decoder before them, which then takes images of any size."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import PipelineError
from ..fields.decoders.image_step import Cropping, Windows, checked_channels, image_step, require_images, whole_images
from ..format.column import Column
from ..kernels.augment.regions import CONSTANT
from ..kernels.resize.filters import AREA
from ..pipeline import Draws, State, arguments, crops, fills
from ..pipeline.stage import Stage
from ..pipeline.steps import Step
from ..transforms import CenterCrop, RandomCrop, Resize
from ..transforms.crop import centre_corners, random_window
from ..transforms.resize import resized_lengths


class FoldedDecoder(Stage):
    """`decoder`, `resize` and `crop` as one stage. Without a crop, the Resize must give one size."""

    is_decoder = True

    def __init__(self, decoder: Stage, resize: Resize | None, crop: CenterCrop | RandomCrop | None) -> None:
        self.decoder, self.resize, self.crop = decoder, resize, crop
        self.stages = [stage for stage in (decoder, resize, crop) if stage is not None]

    def bind(self, state: State, column: Column) -> Step:
        require_images(column)
        resize, crop, channels = self.resize, self.crop, checked_channels(self.decoder)
        interpolation = crops.interpolation_code(resize, resize.interpolation) if resize else AREA
        sizer = resize.sizer() if resize else lambda *sizes: sizes
        if crop is None:
            stretching = Cropping(sizer(1, 1), lambda draws, *sizes: Windows(whole_images(*sizes)), interpolation)
            return image_step(state, column, stretching, channels)

        size = arguments.size(crop, "size", crop.size)
        output = State(True, state.device, (*size, channels), np.dtype(np.uint8))
        window = random_window(crop, output) if isinstance(crop, RandomCrop) else None
        must_fit = isinstance(crop, RandomCrop) and not crop.pad_if_needed

        def check_fit(heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
            """Returns each image's (height, width) before the crop."""
            lengths = resized_lengths(sizer, heights, widths)
            if window and must_fit and (too_small := lengths[window.missing(lengths).any(axis=1)]).size:
                raise PipelineError(window.describe_misfit(too_small.min(axis=0)))
            return lengths

        if must_fit and column.is_known:
            check_fit(column.metadata["height"], column.metadata["width"])

        def choose(draws: Draws, heights: np.ndarray, widths: np.ndarray) -> Windows:
            lengths = check_fit(heights, widths)
            corners = window.corners(draws, lengths) if window else centre_corners(lengths, size)
            return Windows(whole_images(heights, widths), tuple(lengths.T), tuple(corners.T))

        fill, mode = fills.row(crop, crop.fill, size[1], output), window.padding_mode if window else CONSTANT
        return image_step(state, column, Cropping(size, choose, interpolation, fill, mode), channels)


def fold(decoder: Stage, stages: Sequence[Any]) -> FoldedDecoder | None:
    """A plain `decoder` with as many of the `stages` after it as it can do itself, if they give one size."""
    first, second = [*stages, None, None][:2]
    resize, crop = (first, second) if isinstance(first, Resize) and type(first).bind is Resize.bind else (None, first)
    if type(crop) in (CenterCrop, RandomCrop):
        return FoldedDecoder(decoder, resize, crop)
    return FoldedDecoder(decoder, resize, None) if resize and arguments.numbers(resize.size).size == 2 else None
