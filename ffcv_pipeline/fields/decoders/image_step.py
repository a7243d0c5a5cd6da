"""The step that all decoders of images share. They differ only in the crops that they choose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...errors import DatasetError
from ...format.column import Column
from ...format.layout import MODE_RAW
from ...kernels.augment.pixels import mirror
from ...kernels.augment.regions import CONSTANT
from ...kernels.decode import decode_image
from ...kernels.decode_window import decode_window
from ...kernels.resize import filters
from ...kernels.sample import UNSUPPORTED
from ...pipeline import Draws, State, arguments, geometry
from ...pipeline.context import Context
from ...pipeline.crops import Crops
from ...pipeline.steps import KernelStep, Step
from ..image_codec import read_image
from .values import has_members, locate, require_field


class Choice(NamedTuple):
    """Each sample's crop. With padding, it is resized to `resized`, of which the output starts at `corner`."""

    crops: Crops
    resized: geometry.Size | None = None
    corner: geometry.Size = (0, 0)


@dataclass(frozen=True, eq=False)
class Framing:
    """`choose` is given the images' heights and widths. `fill` is a row of the output in the padding's colour."""

    size: tuple[int, int]
    choose: Callable[[Draws, np.ndarray, np.ndarray], Choice]
    interpolation: int = filters.AREA
    fill: np.ndarray | None = None
    padding_mode: int = CONSTANT
    runs_user_code: bool = False


def checked_channels(decoder: Any) -> int:
    if decoder.channels not in (1, 3):
        raise arguments.refuse(decoder, "channels", decoder.channels, "3 for RGB or 1 for luma")
    return int(decoder.channels)


def require_images(column: Column) -> None:
    require_field(column, has_members(column.metadata, "mode", "width", "height", "data_ptr"))


def whole_images(heights: np.ndarray, widths: np.ndarray) -> Crops:
    return np.zeros_like(heights), np.zeros_like(widths), heights, widths


def decoding(state: State, column: Column, framing: Framing, channels: int) -> Step:
    table, size = column.metadata, framing.size
    is_plain = framing.fill is None and channels == 3

    def chosen(context: Context) -> tuple[np.ndarray, np.ndarray, Choice]:
        ids = context.ids  # Gathering whole rows is slower than a column at a time.
        heights, widths = table["height"][ids].astype(np.int64), table["width"][ids].astype(np.int64)
        # A user's function may not repeat itself, and the fields that follow the image must get the same crops.
        made, key = context.shared if framing.runs_user_code else {}, (framing, ids.tobytes())
        if key not in made:
            made[key] = framing.choose(context.draws, heights, widths)
        return heights, widths, made[key]

    def draw(parameters: np.ndarray, context: Context) -> None:
        assert context.tables is not None
        ids, (heights, widths, choice) = context.ids, chosen(context)
        pointers, is_raw, areas = table["data_ptr"][ids], table["mode"][ids] == MODE_RAW, heights * widths
        sizes = np.where(is_raw, areas * 3, context.tables.allocations.sizes_for_batch(pointers, ids))
        locate(parameters, pointers, np.where(areas > 0, sizes, -1), context)
        parameters["is_raw"], parameters["image_height"], parameters["image_width"] = is_raw, heights, widths
        parameters["top"], parameters["left"], parameters["height"], parameters["width"] = choice.crops
        parameters["interpolation"] = framing.interpolation
        if not is_plain:
            parameters["resized_height"], parameters["resized_width"] = choice.resized or size
            parameters["window_top"], parameters["window_left"] = choice.corner
            parameters["padding_mode"] = framing.padding_mode

    def maps(context: Context) -> np.ndarray:
        crops, resized, corner = chosen(context)[2]
        count, mode = len(context.ids), framing.padding_mode
        return geometry.window(count, crops, size, resized=resized, corner=corner, padding_mode=mode)

    return KernelStep(
        replace(state, shape=(*size, channels), dtype=np.dtype(np.uint8)),
        decode_image if is_plain else decode_window,
        draw,
        framing.fill,
        reads_storage=True,
        runs_user_code=framing.runs_user_code,
        motion=geometry.Motion(maps, size, framing.padding_mode != CONSTANT),
        recover=partial(_decode_with_opencv, table),
        absorbs=(mirror,),
    )


def _decode_with_opencv(
    table: np.ndarray, parameters: np.ndarray, context: Context, slot: int, result: int
) -> np.ndarray:
    """Turn a JPEG that the kernel does not cover into a raw image, which it does."""
    tables, sample = context.tables, int(context.ids[slot])
    assert tables is not None
    try:
        if result != UNSUPPORTED:
            raise ValueError("its JPEG is damaged")
        pixels = np.ascontiguousarray(read_image(table[sample], tables))
    except DatasetError:
        raise
    except ValueError as error:
        raise tables.sample_error(sample, f"cannot be decoded: {error}") from None
    stored = parameters[slot]
    assert pixels.shape == (stored["image_height"], stored["image_width"], 3)
    stored["address"], stored["size"], stored["is_raw"] = pixels.ctypes.data, pixels.size, True
    return pixels
