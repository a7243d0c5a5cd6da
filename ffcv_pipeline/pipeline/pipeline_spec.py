"""An output that branches off a field or off another pipeline."""

from collections.abc import Sequence
from typing import Any

from .operation import Operation

__all__ = ["PipelineSpec"]


class PipelineSpec:
    """Stands in `pipelines` in place of a list.

    Args:
        source: A field's name, or an operation of another pipeline, whose result this one continues from.
        decoder: For a field only. It may also be the first of `transforms`.
    """

    def __init__(
        self, source: str | Operation, decoder: Operation | None = None, transforms: Sequence[Any] | None = None
    ) -> None:
        self.source, self.decoder, self.transforms = source, decoder, list(transforms or ())

    def __repr__(self) -> str:
        return f"PipelineSpec({self.source!r}, {self.decoder!r}, {self.transforms!r})"
