"""The field for segmentation masks."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image

from ..errors import ConfigError
from ..format import layout, masks
from .base import Field, ReadValue, SizesOf
from .conversions import as_array, cast
from .tied import Size, TiedField, nearest_pixels, pack_arguments, unpack_arguments

__all__ = ["MaskField"]

_TYPES: dict[int, np.dtype] = {1: np.dtype("u1"), 2: np.dtype("<u2")}  # By the bytes of an id.


class MaskField(TiedField):
    """Class ids, one for each pixel of an image: an H x W array, or a PIL image that is grey or has a palette.

    It is stored without loss, and resized with its image by nearest neighbour. A batch is (batch, height, width).

    Args:
        of: The name of the image's field.
        dtype: `np.uint8` or `np.uint16`. By default it is 16 bits if any mask is uint16 or has an id above 255.
        ignore_index: The id of padding. By default the largest of the type, so 255 for 8 bits.
    """

    metadata_type = layout.MASK_METADATA
    _DECODER = "MaskDecoder"

    def __init__(self, of: str = "image", dtype: DTypeLike | None = None, ignore_index: int | None = None) -> None:
        super().__init__(of)
        if dtype is not None and dtype not in (*_TYPES.values(), np.uint8, np.uint16):
            raise ConfigError(f"MaskField: dtype is {dtype!r}; give np.uint8 or np.uint16.")
        self.dtype: Any = None if dtype is None else np.dtype(dtype)
        most = 255 if self.dtype == np.uint8 else 65535
        if ignore_index is not None and not (isinstance(ignore_index, int | np.integer) and 0 <= ignore_index <= most):
            raise ConfigError(f"MaskField: ignore_index is {ignore_index!r}; give a whole number from 0 to {most}.")
        self.ignore_index = ignore_index

    @staticmethod
    def from_binary(binary: np.ndarray) -> Field:
        of, id_size, ignore_index = unpack_arguments(layout.MASK_ARGUMENTS, binary).item()
        return MaskField(of.decode(), _TYPES.get(id_size), None if ignore_index < 0 else ignore_index)

    def to_binary(self) -> Any:
        id_size = 0 if self.dtype is None else self.dtype.itemsize
        ignore_index = -1 if self.ignore_index is None else self.ignore_index
        return pack_arguments(layout.MASK_ARGUMENTS, self.of, id_size, ignore_index)

    def serialise_with(self, value: Any, original: Size, stored: Size) -> tuple[Any, np.ndarray]:
        ids = self._as_ids(value)
        if ids.shape != original:
            raise ValueError(
                f"the mask is {ids.shape[1]} x {ids.shape[0]} pixels, but its image is {original[1]} x {original[0]}. "
                "Give both at one size, and they are shrunk together"
            )
        if stored != original:
            rows, columns = nearest_pixels(original, stored)
            ids = ids[rows][:, columns]
        data, is_raw = masks.encode_mask(ids)
        return (0, len(data), stored[1], stored[0], ids.itemsize, is_raw), data

    def _as_ids(self, value: Any) -> np.ndarray:
        ids = as_array(value)  # A PIL image with a palette gives its indices.
        if ids.ndim == 3 and 1 in (ids.shape[0], ids.shape[2]) and not isinstance(value, Image.Image):
            ids = ids[0] if ids.shape[0] == 1 else ids[:, :, 0]
        elif ids.ndim == 3 and ids.shape[2] == 3 and (ids == ids[:, :, :1]).all():  # Grey, saved as RGB.
            ids = ids[:, :, 0]
        if ids.ndim != 2 or not ids.size or ids.dtype.kind not in "biuf":
            hint = ". Turn its colours, or its layers, into class ids" if ids.ndim == 3 else ""
            raise ValueError(f"expected class ids of height x width, got {ids.dtype} of shape {ids.shape}{hint}")
        is_wide = (ids.dtype.kind == "u" and ids.itemsize == 2) or ids.max() > 255
        return cast(ids, self.dtype or _TYPES[2 if is_wide else 1])

    def deserialise(self, row: Any, read_value: ReadValue) -> np.ndarray:
        size = int(row["height"]), int(row["width"])
        return masks.decode_mask(read_value(row["ptr"]), *size, _TYPES[int(row["id_size"])], row["is_raw"])

    def faults(self, column: np.ndarray, sizes_of: SizesOf, file_size: int) -> dict[str, np.ndarray]:
        heights, sizes = column["height"].astype(np.int64), column["size"].astype(np.int64)
        raw_sizes, run_bytes = heights * column["width"] * column["id_size"], sizes - heights * masks.ROW_START.itemsize
        misfits = np.where(
            column["is_raw"], sizes != raw_sizes, (run_bytes <= 0) | (run_bytes % masks.RUN.itemsize > 0)
        )
        return super().faults(column, sizes_of, file_size) | {
            "a side of no pixels, or ids of an unknown size": (raw_sizes == 0) | (column["id_size"] > 2),
            "a size that does not match its stored ids": misfits,
        }
