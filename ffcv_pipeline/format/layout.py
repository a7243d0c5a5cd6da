"""The structures of FFCV's file format, version 2: header, descriptors, metadata, pages, allocation table."""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np

VERSION = 2

MIN_PAGE_SIZE = 1 << 21
DEFAULT_PAGE_SIZE = 1 << 23
MAX_PAGE_SIZE = 1 << 31
NAME_LENGTH = 16
ARGUMENTS_LENGTH = 1024

HEADER = np.dtype(
    [
        ("version", "<u2"),
        ("num_fields", "<u2"),
        ("page_size", "<u4"),
        ("num_samples", "<u8"),
        ("alloc_table_ptr", "<u8"),  # 0 until the writer has finished
    ]
)
DESCRIPTOR = np.dtype([("type_id", "u1"), ("name", "u1", NAME_LENGTH), ("arguments", "u1", ARGUMENTS_LENGTH)])
ALLOCATION = np.dtype([("sample_id", "<u8"), ("ptr", "<u8"), ("size", "<u8")])

IMAGE_METADATA = np.dtype([("mode", "u1"), ("width", "<u2"), ("height", "<u2"), ("data_ptr", "<u8")])
BYTES_METADATA = np.dtype([("ptr", "<u8"), ("size", "<u8")])
MASK_METADATA = np.dtype(
    [*BYTES_METADATA.descr, ("width", "<u2"), ("height", "<u2"), ("id_size", "u1"), ("is_raw", "u1")]
)
ROWS_METADATA = np.dtype(
    [*BYTES_METADATA.descr, ("rows", "<u4"), ("columns", "<u2"), ("empty_columns", "<u2"), ("group", "<u4")]
)
INSTANCES_METADATA = np.dtype([*BYTES_METADATA.descr, ("width", "<u2"), ("height", "<u2"), ("rows", "<u4")])

# The arguments of the fields that are tied to an image start with the name of its field.
MOST_FLIP_PAIRS = 250
_TIE = ("of", f"S{NAME_LENGTH}")
MASK_ARGUMENTS = np.dtype([_TIE, ("id_size", "u1"), ("ignore_index", "<i4")])
BOXES_ARGUMENTS = np.dtype([_TIE, ("min_size", "<f8")])
KEYPOINTS_ARGUMENTS = np.dtype(
    [
        _TIE,
        ("points_per_instance", "<u2"),
        ("pair_count", "<u2"),
        ("flip_pairs", "<u2", (MOST_FLIP_PAIRS, 2)),
        ("has_visibility", "i1"),  # 1 for yes, -1 for no, and 0 for the default
    ]
)
INSTANCES_ARGUMENTS = np.dtype([_TIE, ("boxes", f"S{NAME_LENGTH}")])

LOSSLESS = b"lossless"  # The arguments of an image field that keeps JPEGs as they were given. Any other has zeros.
MODE_JPEG = 0
MODE_RAW = 1
MODE_OTHER = 2  # Never stored. An image file that is loaded in place, and that only the image libraries decode.


class TypeId(IntEnum):
    FLOAT = 0
    INT = 1
    RGB_IMAGE = 2
    BYTES = 3
    NDARRAY = 4
    JSON = 5
    TORCH_TENSOR = 6
    # Ours, which FFCV cannot read. They leave room for any that it may add.
    MASK = 128
    BOXES = 129
    KEYPOINTS = 130
    TEXT = 131
    INSTANCE_MASKS = 132
    CUSTOM = 255


SCALAR_TYPES = (TypeId.FLOAT, TypeId.INT)  # These live in the metadata. Other built-in types store one value a sample.


def is_page_size(size: int) -> bool:
    return MIN_PAGE_SIZE <= size <= MAX_PAGE_SIZE and size & (size - 1) == 0


def metadata_start(num_fields: int) -> int:
    return HEADER.itemsize + num_fields * DESCRIPTOR.itemsize


def member(number: int) -> str:
    """The name of a field's member in a row of metadata. Users of FFCV know these names."""
    return f"f{number}"


def row_type(field_types: Iterable[np.dtype]) -> np.dtype:
    """One sample's metadata: the fields' own types, which stay packed, as members of an aligned struct."""
    return np.dtype([(member(number), field_type) for number, field_type in enumerate(field_types)], align=True)


def round_up(offset: int, page_size: int) -> int:
    return -(-offset // page_size) * page_size


def is_lossless(descriptor: np.void) -> bool:
    is_image = descriptor["type_id"] in (TypeId.RGB_IMAGE, TypeId.CUSTOM)
    return is_image and descriptor["arguments"].tobytes().rstrip(b"\0") == LOSSLESS


def pages_start(metadata_end: int, page_size: int, descriptors: np.ndarray) -> int:
    """A lossless file shares its first page with the metadata, so that even a small one is near its source's size."""
    return metadata_end if any(map(is_lossless, descriptors)) else round_up(metadata_end, page_size)


def row_length(column: np.ndarray, coordinates: int) -> int:
    """The numbers in each box or keypoint, given a column of ROWS_METADATA."""
    return max(int(column["columns"].max() or column["empty_columns"].max()), coordinates)
