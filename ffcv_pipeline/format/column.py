"""One field of a dataset."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Column:
    """`field` says how the values are stored. `table` is `metadata`, or a function that works it out.

    The planner sets the next three. `follows` is the `ImageGeometry` of the image that the field is tied to. `sample`
    is the one sample that a plan is made for, where images are loaded at their own size. `size_varies` says that the
    stage will be bound to other sizes too.

    `as_stored` is given for a custom field in a dataset of several files. Only its own decoder knows which members are
    pointers, so it is run on one file's samples at a time. This is the metadata as stored, and each sample's base.
    """

    name: str
    field: Any
    table: np.ndarray | Callable[[], np.ndarray]
    follows: Any = None
    sample: int | None = None
    size_varies: bool = False
    as_stored: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def metadata(self) -> np.ndarray:
        """The fixed-size part of every sample's value. Unless `is_known`, that takes a pass over the dataset.

        So use it only for what must be decided for the whole dataset, and otherwise the batch's rows.
        """
        return self.table() if callable(self.table) else self.table

    @property
    def is_known(self) -> bool:
        return not callable(self.table)

    def has_members(self, *names: str) -> bool:
        dtype = self.metadata.dtype if self.is_known else self.field.metadata_type
        return set(names) <= set(dtype.names or ())
