"""The fields for boxes and keypoints: any number of rows that start with coordinates in an image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from .._utils.changes import remark
from ..errors import ConfigError
from ..format import layout
from .base import Field, ReadValue, SizesOf
from .conversions import as_array, as_bytes, cast
from .tied import Size, TiedField, pack_arguments, unpack_arguments

__all__ = ["BoxesField", "KeypointsField"]

_FLOAT = np.dtype("<f4")
_MOST_COLUMNS = np.iinfo(layout.ROWS_METADATA["columns"]).max


class RowsField(TiedField):
    metadata_type = layout.ROWS_METADATA
    coordinates: ClassVar[tuple[str, ...]]

    @staticmethod
    def unpack(batch: Any) -> Any:
        """Each sample's own rows, as a list, from a `batch` whose padding rows are infinite.

        It takes an array or a tensor, and also one sample of a batch. On a GPU it waits for the batch.
        """
        counts = (batch[..., 0] != math.inf).sum(-1).tolist()
        return batch[:counts] if batch.ndim == 2 else [rows[:count] for rows, count in zip(batch, counts, strict=True)]

    def _scaled(self, rows: np.ndarray, original: Size, stored: Size) -> np.ndarray:
        """Checks them, and returns them as float32."""
        used = len(self.coordinates)
        if rows.dtype.kind not in "biuf" or (
            rows.size and (rows.ndim != 2 or not used <= rows.shape[1] <= _MOST_COLUMNS)
        ):
            raise ValueError(
                f"expected rows of {', '.join(self.coordinates)} and any further numbers, got {rows.dtype} of shape "
                f"{rows.shape}"
            )
        if not rows.size:
            return np.empty((0, rows.shape[1] if rows.ndim == 2 and rows.shape[1] >= used else 0), _FLOAT)
        result, carried = cast(rows, _FLOAT).copy(), rows[:, used:]
        if (lost := (carried % 1 == 0) & (result[:, used:] != carried)).any():
            raise ValueError(f"float32 cannot hold {carried[lost][0]:.0f} exactly. Keep such ids in another field")
        if np.isinf(rows[:, :used]).any():
            raise ValueError("a coordinate is infinite")
        if min(original) > 1 and 0 < np.fmax.reduce(rows[:, :used], axis=None) <= 1 and (rows[:, :used] % 1 > 0).any():
            remark("Kept coordinates that are all below 1 as pixels, though they may be shares of the image's size")
        result[:, :used] = rows[:, :used] * np.resize(np.divide(stored, original)[::-1], used)
        return result

    @staticmethod
    def _packed(rows: np.ndarray, group: int = 0) -> tuple[Any, np.ndarray]:
        # Only a sample that has rows says for certain how many columns there are: `np.zeros((0, 4))` is often used for
        # none at all. `empty_columns` is for a file in which no sample has any.
        columns = (rows.shape[1], 0) if len(rows) else (0, rows.shape[1])
        return (0, rows.nbytes, len(rows), *columns, group), as_bytes(rows)

    def deserialise(self, row: Any, read_value: ReadValue) -> np.ndarray:
        columns = int(row["columns"] or row["empty_columns"] or len(self.coordinates))
        return super().deserialise(row, read_value).view(_FLOAT).reshape(int(row["rows"]), columns)

    def faults(self, column: np.ndarray, sizes_of: SizesOf, file_size: int) -> dict[str, np.ndarray]:
        rows, columns = column["rows"].astype(np.int64), column["columns"]
        misfits = (rows * columns * _FLOAT.itemsize != column["size"]) | (
            (rows > 0) & (columns < len(self.coordinates))
        )
        return super().faults(column, sizes_of, file_size) | {
            "a size that does not match its rows": misfits,
            "rows of another length than other samples'": (rows > 0) & (columns != columns.max()),
        }

    def shared_members(self) -> dict[str, str]:
        return {"columns": "numbers in a row"}


class BoxesField(RowsField):
    """n rows of x1, y1, x2, y2 in an image's pixels, and then any numbers to carry along, such as the class.

    A batch is float32 of (batch, most rows in the file, columns). `unpack` takes the padding off.

    Args:
        of: The name of the image's field.
        min_size: A box is dropped if either side is shorter than this in the image that is loaded.
    """

    _DECODER = "BoxesDecoder"
    coordinates = ("x1", "y1", "x2", "y2")

    def __init__(self, of: str = "image", min_size: float = 1.0) -> None:
        super().__init__(of)
        if not (isinstance(min_size, int | float | np.number) and 0 <= min_size < math.inf):
            raise ConfigError(f"BoxesField: min_size is {min_size!r}; give a number of at least 0.")
        self.min_size = float(min_size)

    @staticmethod
    def from_binary(binary: np.ndarray) -> Field:
        of, min_size = unpack_arguments(layout.BOXES_ARGUMENTS, binary).item()
        return BoxesField(of.decode(), min_size)

    def to_binary(self) -> Any:
        return pack_arguments(layout.BOXES_ARGUMENTS, self.of, self.min_size)

    def serialise_with(self, value: Any, original: Size, stored: Size) -> tuple[Any, np.ndarray]:
        if (form := getattr(getattr(value, "format", None), "name", "XYXY")) != "XYXY":  # torchvision's BoundingBoxes.
            raise ValueError(f"the boxes are {form}. Convert them to XYXY")
        given = as_array(value)
        rows = self._scaled(given, original, stored)
        if len(rows) and not (is_sound := (given[:, 2:4] >= given[:, :2]).all(axis=1)).all():
            number = int(is_sound.argmin())
            raise ValueError(
                f"box {number} is {given[number, :4].tolist()}, in which x2 is below x1, y2 is below y1, or one is not "
                "a number. Give corners, not a width and a height"
            )
        return self._packed(rows)


class KeypointsField(RowsField):
    """n rows of x, y in an image's pixels, and then any numbers to carry along. x and y are NaN for an absent point.

    A batch is as for BoxesField. For several people in one image, give an array of (people, points, columns), or set
    `points_per_instance`. They are loaded as rows, one person after another.

    Args:
        of: The name of the image's field.
        flip_pairs: The numbers of the points that change places in a mirror, such as the left eye and the right.
        points_per_instance: If it is set, the pairs count within each run of this many rows.
        has_visibility: Whether the third column is COCO's visibility, which becomes 0 when a point leaves the picture.
            By default it is if there are three columns and `points_per_instance` is set.
    """

    _DECODER = "KeypointsDecoder"
    coordinates = ("x", "y")

    def __init__(
        self,
        of: str = "image",
        flip_pairs: Sequence[Sequence[int]] = (),
        points_per_instance: int | None = None,
        has_visibility: bool | None = None,
    ) -> None:
        super().__init__(of)
        most = points_per_instance or 2**16
        if points_per_instance is not None and points_per_instance not in range(1, 2**16):
            raise ConfigError(f"KeypointsField: points_per_instance is {points_per_instance!r}; give 1 to 65,535.")
        try:
            pairs = [(int(left), int(right)) for left, right in flip_pairs]
        except (TypeError, ValueError):
            pairs = [(-1, -1)]
        points = [point for pair in pairs for point in pair]
        if len(pairs) > layout.MOST_FLIP_PAIRS or len(set(points) & set(range(most))) < len(points):
            raise ConfigError(
                f"KeypointsField: flip_pairs is {flip_pairs!r:.80}; give up to {layout.MOST_FLIP_PAIRS} pairs such as "
                f"[(1, 2), (3, 4)], of numbers from 0 to {most - 1}, with none in two pairs."
            )
        self.flip_pairs, self.points_per_instance = pairs, points_per_instance
        self.has_visibility = None if has_visibility is None else bool(has_visibility)

    @staticmethod
    def from_binary(binary: np.ndarray) -> Field:
        of, per_instance, count, pairs, visibility = unpack_arguments(layout.KEYPOINTS_ARGUMENTS, binary).item()
        return KeypointsField(of.decode(), pairs[:count], per_instance or None, visibility > 0 if visibility else None)

    def to_binary(self) -> Any:
        pairs = self.flip_pairs + [(0, 0)] * (layout.MOST_FLIP_PAIRS - len(self.flip_pairs))
        per_instance = self.points_per_instance or 0
        visibility = {None: 0, True: 1, False: -1}[self.has_visibility]
        return pack_arguments(
            layout.KEYPOINTS_ARGUMENTS, self.of, per_instance, len(self.flip_pairs), pairs, visibility
        )

    def third_column_is_visibility(self, columns: int) -> bool:
        if self.has_visibility is None:
            return columns == 3 and self.points_per_instance is not None
        return self.has_visibility and columns >= 3

    def serialise_with(self, value: Any, original: Size, stored: Size) -> tuple[Any, np.ndarray]:
        given, group = as_array(value), self.points_per_instance
        if given.ndim == 3:
            group, given = group or given.shape[1], given.reshape(len(given) * given.shape[1], given.shape[2])
        rows = self._scaled(given, original, stored)
        if not len(rows):
            return self._packed(rows)
        group = group or len(rows)
        if len(rows) % group:
            raise ValueError(f"there are {len(rows)} points, but points_per_instance is {group}")
        if (last := max(map(max, self.flip_pairs), default=0)) >= group:
            raise ValueError(f"there are {group} points, but flip_pairs has point {last}. Give absent ones as NaN")
        return self._packed(rows, group)

    def faults(self, column: np.ndarray, sizes_of: SizesOf, file_size: int) -> dict[str, np.ndarray]:
        groups, last = column["group"], max(map(max, self.flip_pairs), default=0)
        misfits = (column["rows"] > 0) & ((groups <= last) | (column["rows"] % np.maximum(groups, 1) > 0))
        return super().faults(column, sizes_of, file_size) | {"points that do not make whole instances": misfits}

    def shared_members(self) -> dict[str, str]:
        instances = {"group": "points for flip_pairs to count in (for several instances, set points_per_instance)"}
        return super().shared_members() | (instances if self.flip_pairs else {})
