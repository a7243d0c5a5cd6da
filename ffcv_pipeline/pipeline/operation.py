"""The base class of every stage."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from .allocation_query import Allocation, AllocationQuery
from .state import State

__all__ = ["AllocationQuery", "Operation", "State"]


class _LateMetadata:
    """For images in place, the metadata is worked out only if an operation looks at it. :meta private:"""

    def __get__(self, operation: Any, owner: Any = None) -> Any:
        column = getattr(operation, "unsaved_column", None)
        return column and column.value.metadata


class Operation(ABC):
    """A stage of a pipeline. A subclass need not call `__init__`.

    Attributes:
        field: The field that the pipeline starts from.
        metadata: That field's metadata, one row for each sample of the dataset.
        memory_read: A compiled function from `(pointer, storage_state)` to a stored value's bytes.
    """

    field: Any = None
    metadata: Any = _LateMetadata()
    memory_read: Any = None

    def accept_field(self, field: Any) -> None:
        """Called first, with the `field` that the pipeline starts from."""
        self.field = field

    def accept_globals(self, metadata: np.ndarray, memory_read: Callable[..., np.ndarray]) -> None:
        """Called second, to set the attributes `metadata` and `memory_read`."""
        self.metadata, self.memory_read = metadata, memory_read

    @abstractmethod
    def declare_state_and_memory(self, previous_state: State) -> tuple[State, Allocation | None]:
        """What this stage makes of a batch in `previous_state`, and the memory it needs. Called before every epoch."""

    @abstractmethod
    def generate_code(self) -> Callable[..., Any]:
        """The function `f(batch, memory)`, or for a decoder `f(sample_ids, memory, metadata, storage_state)`.

        `f.with_indices = True` adds the sample ids as an argument. `f.is_parallel = True` spreads loops over
        `Compiler.get_iterator()` across threads.
        """

    def declare_shared_memory(self, previous_state: State) -> AllocationQuery | None:
        """Memory that all pipelines holding this object share within a batch in `previous_state`.

        `f` gets it as its last argument.
        """
        return None

    def generate_code_for_shared_state(self) -> Callable[..., Any] | None:
        """The function `g(shared)` that fills the shared memory, once for each batch."""
        return None
