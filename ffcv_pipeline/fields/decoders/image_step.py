"""The step that all decoders of images share. They differ only in the crops that they choose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...errors import Error
from ...format.column import Column
from ...format.layout import MODE_JPEG, MODE_OTHER, MODE_RAW
from ...kernels.augment.pixels import mirror
from ...kernels.augment.regions import CONSTANT
from ...kernels.decode import decode_image
from ...kernels.decode_window import decode_window
from ...kernels.resize import filters
from ...kernels.sample import UNSUPPORTED
from ...pipeline import Draws, State, arguments, geometry
from ...pipeline.context import Context
from ...pipeline.crops import Crops, draw_interpolation
from ...pipeline.steps import KernelStep, Step
from ..image_codec import read_image
from .values import locate, require_field


class Windows(NamedTuple):
    """Each sample's crop. With padding, it is resized to `resized`, of which the output starts at `corner`."""

    crops: Crops
    resized: geometry.Size | None = None
    corner: geometry.Size = (0, 0)


@dataclass(frozen=True, eq=False)
class Cropping:
    """`choose` is given the images' heights and widths. `fill` is a row of the output in the padding's colour."""

    size: tuple[int, int]
    choose: Callable[[Draws, np.ndarray, np.ndarray], Windows]
    interpolation: int = filters.AREA
    fill: np.ndarray | None = None
    padding_mode: int = CONSTANT
    runs_user_code: bool = False


def checked_channels(decoder: Any) -> int:
    if decoder.channels not in (1, 3):
        raise arguments.refuse(decoder, "channels", decoder.channels, "3 for RGB or 1 for luma")
    return int(decoder.channels)


def require_images(column: Column) -> None:
    require_field(column, column.has_members("mode", "width", "height", "data_ptr"))


def whole_images(heights: np.ndarray, widths: np.ndarray) -> Crops:
    return np.zeros_like(heights), np.zeros_like(widths), heights, widths


def image_step(state: State, column: Column, cropping: Cropping, channels: int) -> Step:
    size = cropping.size
    is_plain = cropping.fill is None and channels == 3
    are_originals = column.has_members("orientation")  # JPEGs as people have them, which we did not encode.

    def chosen(context: Context) -> tuple[np.ndarray, np.ndarray, Windows]:
        rows = context.rows(column)
        heights, widths = rows["height"].astype(np.int64), rows["width"].astype(np.int64)
        # A user's function may not repeat itself, and the fields that follow the image must get the same crops.
        made, key = context.shared if cropping.runs_user_code else {}, (cropping, context.ids.tobytes())
        if key not in made:
            made[key] = cropping.choose(context.draws, heights, widths)
        return heights, widths, made[key]

    def draw(parameters: np.ndarray, context: Context) -> None:
        rows, (heights, widths, windows) = context.rows(column), chosen(context)
        pointers, is_raw, areas = rows["data_ptr"], rows["mode"] == MODE_RAW, heights * widths
        sizes = np.where(is_raw, areas * 3, context.encoded.value_sizes(pointers, context.ids))
        locate(parameters, pointers, np.where(areas > 0, sizes, -1), context)
        parameters["is_raw"], parameters["image_height"], parameters["image_width"] = is_raw, heights, widths
        parameters["top"], parameters["left"], parameters["height"], parameters["width"] = windows.crops
        parameters["interpolation"] = draw_interpolation(cropping.interpolation, context.draws)
        if are_originals:
            parameters["size"][rows["mode"] == MODE_OTHER] = 0  # The kernel gives up at once.
            parameters["orientation"], parameters["allows_excess"] = rows["orientation"], True
        if not is_plain:
            parameters["resized_height"], parameters["resized_width"] = windows.resized or size
            parameters["window_top"], parameters["window_left"] = windows.corner
            parameters["padding_mode"] = cropping.padding_mode

    def maps(context: Context) -> np.ndarray:
        crops, resized, corner = chosen(context)[2]
        count, mode = len(context.ids), cropping.padding_mode
        return geometry.window(count, crops, size, resized=resized, corner=corner, padding_mode=mode)

    return KernelStep(
        replace(state, shape=(*size, channels), dtype=np.dtype(np.uint8)),
        decode_image if is_plain else decode_window,
        draw,
        cropping.fill,
        reads_storage=True,
        runs_user_code=cropping.runs_user_code,
        motion=geometry.Motion(maps, size, cropping.padding_mode != CONSTANT),
        recover=partial(_recover, column),
        absorbs=(mirror,),
    )


def _recover(column: Column, parameters: np.ndarray, context: Context, slot: int, result: int) -> np.ndarray:
    """On a worker: read a JPEG that was too large to read ahead, or have a library decode what the kernel does not."""
    encoded, row, stored = context.encoded, context.rows(column)[slot], parameters[slot]
    if not stored["size"] and row["mode"] == MODE_JPEG:
        data = encoded.value(row["data_ptr"])
        stored["address"], stored["size"] = data.ctypes.data, data.size
        return data
    try:
        if stored["size"] and result != UNSUPPORTED:
            raise ValueError("its JPEG is damaged")
        if column.has_members("orientation"):  # Its field knows how to turn it.
            pixels = np.ascontiguousarray(column.field.deserialise(row, encoded.value))
        else:
            pixels = np.ascontiguousarray(read_image(row, encoded.value(row["data_ptr"])))
    except Error:
        raise
    except ValueError as error:
        raise encoded.sample_error(int(context.ids[slot]), f"cannot be decoded: {error}") from None
    assert pixels.shape == (stored["image_height"], stored["image_width"], 3)
    stored["address"], stored["size"], stored["is_raw"] = pixels.ctypes.data, pixels.size, True
    return pixels
