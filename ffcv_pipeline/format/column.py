"""One field of a dataset."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Column:
    """`field` says how the values are stored. `metadata` has the fixed-size part of each sample's value.

    The planner sets the other two. `follows` is the `ImageGeometry` of the image that the field is tied to. `sample`
    is the one sample that a plan is made for, where images are loaded at their own size.

    `as_stored` is given for a custom field in a dataset of several files. Only its own decoder knows which members are
    pointers, so it is run on one file's samples at a time. This is the metadata as stored, and each sample's base.
    """

    name: str
    field: Any
    metadata: np.ndarray
    follows: Any = None
    sample: int | None = None
    as_stored: tuple[np.ndarray, np.ndarray] | None = None

    def has_members(self, *names: str) -> bool:
        return set(names) <= set(self.metadata.dtype.names or ())
