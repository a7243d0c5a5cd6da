"""Our addition to the format, between the last page and the allocation table, where FFCV never looks.

In file order: a checksum for each stored value, the end of each sample's source name, those names, a JSON description,
and the trailer, which ends where the allocation table starts.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xxhash

from .layout import TypeId, is_lossless

VERSION = 3  # The newest. A file has the oldest version that describes it, so that older releases can read it.
MAGIC = b"FFCVPIPE"
CHECKSUM = np.dtype("<u8")
NAME_END = np.dtype("<u8")
# The version that added each of our own types of field.
_VERSION_OF_TYPE: dict[int, int] = {
    TypeId.MASK: 2,
    TypeId.BOXES: 2,
    TypeId.KEYPOINTS: 2,
    TypeId.TEXT: 2,
    TypeId.INSTANCE_MASKS: 3,
}
_ORIGINS = ("image_ids", "original_sizes", "category_ids")

# Every version of the trailer ends with `version` and `magic`. The magic stands twice, so that damage to one copy
# cannot make the file pass for one without checksums.
TRAILER = np.dtype(
    [
        ("first_magic", "S8"),
        ("num_values", "<u8"),
        ("row_size", "<u8"),
        ("num_names", "<u8"),
        ("names_size", "<u8"),
        ("description_size", "<u8"),
        ("head_checksum", "<u8"),  # header and descriptors
        ("metadata_checksum", "<u8"),
        ("allocations_checksum", "<u8"),
        ("values_checksum", "<u8"),  # the table of the values' checksums
        ("names_checksum", "<u8"),
        ("description_checksum", "<u8"),
        ("trailer_checksum", "<u8"),  # the members above
        ("version", "<u8"),
        ("magic", "S8"),
    ]
)
CHECKED_PART = TRAILER.fields["trailer_checksum"][1]  # type: ignore[index]

checksum = xxhash.xxh3_64_intdigest
Checksummer = xxhash.xxh3_64


def checksum_of_pieces(pieces: Iterable[Any]) -> int:
    state = Checksummer()
    for piece in pieces:
        state.update(piece)
    return state.intdigest()


class Shard(NamedTuple):
    """Part `index` of `count`, from 0. All the parts of one conversion have the same `conversion`."""

    index: int  # type: ignore[assignment]  # It hides a method of tuples.
    count: int  # type: ignore[assignment]
    conversion: str


@dataclass
class Description:
    """What the writer knew. `skipped` holds a [source name, reason] pair for each sample that it left out.

    The last three lead from a detector's predictions back to the source, and are stored only where they say something:
    an id for each sample, a height and then a width for each sample, and an id for each label.
    """

    class_names: list[str] | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    skipped: list[list[str]] = field(default_factory=list)
    shard: Shard | None = None
    image_ids: list[int | str] | None = None
    original_sizes: list[int] | None = None
    category_ids: list[int | str | None] | None = None

    def to_bytes(self) -> bytes:
        content = {name: value for name, value in vars(self).items() if name not in ("shard", *_ORIGINS)}
        content |= {name: value for name in _ORIGINS if (value := getattr(self, name))}
        return json.dumps(content | ({"shard": self.shard._asdict()} if self.shard else {}), sort_keys=True).encode()

    @staticmethod
    def from_bytes(data: bytes) -> "Description":
        """Raises ValueError. Keys that later releases may add are ignored."""
        try:
            content = json.loads(data)
            result = Description(content["class_names"], content["settings"], content["skipped"])
            result.image_ids, result.original_sizes, result.category_ids = map(content.get, _ORIGINS)
            if "shard" in content:
                result.shard = Shard(*(content["shard"][name] for name in Shard._fields))
        except (KeyError, TypeError, RecursionError) as error:
            raise ValueError(repr(error)) from error
        if not (
            (result.class_names is None or _is_list_of_text(result.class_names))
            and isinstance(result.settings, dict)
            and isinstance(result.skipped, list)
            and all(_is_list_of_text(pair) and len(pair) == 2 for pair in result.skipped)
            and (result.shard is None or _is_valid(result.shard))
            and _has_valid_origins(result)
        ):
            raise ValueError("an entry has the wrong type")
        return result


def _is_valid(shard: Shard) -> bool:
    return list(map(type, shard)) == [int, int, str] and 0 <= shard.index < shard.count


def version_for(descriptors: np.ndarray, description: Description) -> int:
    """Shards came with version 2, and lossless images with version 3."""
    if any(map(is_lossless, descriptors)):
        return 3
    type_ids = descriptors["type_id"].tolist()
    return max(2 if description.shard else 1, *(_VERSION_OF_TYPE.get(type_id, 1) for type_id in type_ids))


def _has_valid_origins(description: Description) -> bool:
    ids = description.image_ids, description.category_ids
    sizes = description.original_sizes
    return all(
        each is None or (isinstance(each, list) and set(map(type, each)) <= {int, str, type(None)}) for each in ids
    ) and (sizes is None or (isinstance(sizes, list) and all(type(side) is int and 0 < side < 2**31 for side in sizes)))


def _is_list_of_text(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def pack_trailer(version: int, **members: int) -> bytes:
    trailer = np.zeros(1, TRAILER)
    for name, value in {**members, "first_magic": MAGIC, "magic": MAGIC, "version": version}.items():
        trailer[name] = value
    trailer["trailer_checksum"] = checksum(trailer.tobytes()[:CHECKED_PART])
    return trailer.tobytes()
