"""Dropping dimensions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..errors import PipelineError
from ..pipeline import State
from ..pipeline._builtin import BatchOperation
from ..pipeline._context import Context

__all__ = ["Squeeze"]


class Squeeze(BatchOperation):
    """Drop the given dimensions if their size is 1, or all such. The batch's own, dimension 0, always stays."""

    def __init__(self, *dims: int) -> None:
        self.dims = dims

    def _squeezed(self, shape: Sequence[int]) -> tuple[int, ...]:
        """For one sample's shape."""
        rank = len(shape) + 1
        chosen = {dim % rank for dim in self.dims} or range(rank)
        return tuple(size for dim, size in enumerate(shape, 1) if size != 1 or dim not in chosen)

    def _declare(self, state: State) -> State:
        rank = len(state.shape) + 1
        if not state._is_guess and not all(-rank <= dim < rank for dim in self.dims):
            raise PipelineError(f"the batch has {rank} dimensions, so it cannot drop {self.dims}")
        return replace(state, shape=self._squeezed(state.shape))

    def _apply(self, batch: Any, context: Context) -> Any:
        return batch.reshape(len(batch), *self._squeezed(batch.shape[1:]))
