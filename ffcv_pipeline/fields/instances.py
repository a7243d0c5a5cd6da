"""The field for instance segmentation: a mask for each object."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..errors import ConfigError
from ..format import instances, layout
from ..format.instances import Patch
from .base import Field, ReadValue, SizesOf
from .conversions import as_array
from .tied import Size, TiedField, nearest_pixels, pack_arguments, unpack_arguments

__all__ = ["InstanceMasksField"]


class InstanceMasksField(TiedField):
    """A mask for each box of an image: n x H x W, or a list of H x W, in which an object's pixels are 1, True or 255.

    Masks may overlap. They are stored without loss, and resized with their image by nearest neighbour. A batch is a
    list with uint8 of shape (boxes left, height, width) for each sample.

    Args:
        of: The name of the image's field.
        boxes: The name of the field of boxes that the masks belong to, if the image has several.
    """

    metadata_type = layout.INSTANCES_METADATA
    _DECODER = "InstanceMasksDecoder"

    def __init__(self, of: str = "image", boxes: str | None = None) -> None:
        super().__init__(of)
        if boxes is not None and not (isinstance(boxes, str) and boxes and boxes.isascii()):
            raise ConfigError(f"InstanceMasksField: boxes is {boxes!r}; give the name of a BoxesField.")
        self.boxes = boxes and boxes[: layout.NAME_LENGTH]

    @staticmethod
    def from_binary(binary: np.ndarray) -> Field:
        of, boxes = unpack_arguments(layout.INSTANCES_ARGUMENTS, binary).item()
        return InstanceMasksField(of.decode(), boxes.decode() or None)

    def to_binary(self) -> Any:
        return pack_arguments(layout.INSTANCES_ARGUMENTS, self.of, self.boxes or "")

    def serialise_with(self, value: Any, original: Size, stored: Size) -> tuple[Any, np.ndarray]:
        masks = value if isinstance(value, list | tuple) else as_array(value)
        patches = [mask if isinstance(mask, Patch) else _as_patch(as_array(mask), original) for mask in masks]
        if stored != original:
            shown = nearest_pixels(original, stored)
            patches = [patch.resampled(*shown) for patch in patches]
        data = instances.encode_instances(patches)
        return (0, len(data), stored[1], stored[0], len(patches)), data

    def deserialise(self, row: Any, read_value: ReadValue) -> np.ndarray:
        data = super().deserialise(row, read_value)
        return instances.decode_instances(data, int(row["rows"]), int(row["height"]), int(row["width"]))

    def faults(self, column: np.ndarray, sizes_of: SizesOf, file_size: int) -> dict[str, np.ndarray]:
        span_bytes = column["size"].astype(np.int64) - column["rows"].astype(np.int64) * instances.SPANS_END.itemsize
        misfits = (span_bytes < 0) | (span_bytes % instances.SPAN_SIZE > 0)
        return super().faults(column, sizes_of, file_size) | {"a size that does not match its masks": misfits}


def _as_patch(mask: np.ndarray, size: Size) -> Patch:
    if mask.shape != size or mask.dtype.kind not in "biuf":
        raise ValueError(
            f"expected masks of shape (objects, {size[0]}, {size[1]}), as large as their image, but one is "
            f"{mask.dtype} of shape {mask.shape}"
        )
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return Patch(0, 0, np.zeros((0, 0), bool))
    inside = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    pixels = inside != 0
    if (values := inside[pixels]).min() != values.max():
        raise ValueError(
            f"an object's mask holds both {values.min()} and {values.max()}. Give each object its own mask of 0 and 1"
        )
    return Patch(int(rows[0]), int(columns[0]), pixels)
