"""The base class of the built-in stages, and how they answer to FFCV's protocol.

The loader calls only `bind`. The rest serves a subclass that overrides `declare_state_and_memory` or `generate_code`
and calls `super()`: the loader runs that through the adapter, like any other operation written for FFCV.
"""

import secrets
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numba
import numpy as np

from ..format.column import Column
from .allocation_query import Allocation, AllocationQuery
from .compiler import seed_numba
from .context import Context
from .draws import Draws
from .operation import Operation
from .state import State
from .steps import BatchStep, Step

_PROTOCOL = ("declare_state_and_memory", "generate_code", "declare_shared_memory", "generate_code_for_shared_state")

# FFCV's functions have no argument that could carry the batch's context to the built-in code that they call.
_running: ContextVar[tuple[Context, Mapping[int, Step]] | None] = ContextVar("running", default=None)


@dataclass(frozen=True)
class Unsaved:
    """Something compiled or bound that a user's stage keeps. Pickling or deep-copying turns it into None."""

    value: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Stage(Operation):
    """A description of one stage of a pipeline. It may stand in several pipelines and loaders at once."""

    is_decoder: ClassVar[bool] = False
    mixes_samples: ClassVar[bool] = False  # A sample's result depends on the others of its batch.
    # What FFCV's function of the same name does, since its subclasses count on that.
    fills_memory: ClassVar[bool] = True
    overwrites_input: ClassVar[bool] = False

    unsaved_step: Unsaved | None = None

    @abstractmethod
    def bind(self, state: State, column: Column) -> Step:
        """The step for batches in this `state`, in a pipeline that starts from `column`. It changes nothing.

        The step must not read the stage's attributes later, because users assign to them for the next epoch. If the
        stage cannot stand here, raise PipelineError with the rest of the sentence "Cannot use this stage: ...".
        """

    def declare_state_and_memory(self, previous_state: State) -> tuple[State, Allocation | None]:
        step = self.bind(previous_state, self._own_column())
        self.unsaved_step, state = Unsaved(step), step.output
        return replace(state), AllocationQuery(state.shape, state.dtype) if state.jit_mode else None

    def generate_code(self) -> Callable[..., Any]:
        """Plain Python that a subclass's compiled function can call too, with the arguments that FFCV's takes."""

        def apply(batch: Any, memory: Any = None, indices: Any = None) -> Any:
            return self._apply(batch)

        def fill(batch: Any, memory: Any) -> None:
            memory[: len(batch)] = apply(batch)

        def transform(batch: Any, memory: Any, indices: Any = None) -> Any:
            with numba.objmode():
                fill(batch, memory)
            return memory[: len(batch)]

        def overwrite(batch: Any, memory: Any, indices: Any = None) -> Any:
            with numba.objmode():
                fill(batch, batch)
            return batch

        def decode(batch: Any, memory: Any, metadata: Any, storage_state: Any) -> Any:
            with numba.objmode():
                fill(batch, memory)
            return memory[: len(batch)]

        code: Any = transform
        step = declared_step(self)
        if self.is_decoder or self.overwrites_input:
            code = decode if self.is_decoder else overwrite
        elif not (step.output.jit_mode if step else self.fills_memory):
            code = apply
        code.without_memory = apply  # What the adapter calls if the function reaches it unwrapped.
        return numba.extending.register_jitable(code)

    def _own_column(self) -> Column:
        return Column("", self.field, self.metadata if self.is_decoder else lambda: self.metadata)

    def _apply(self, batch: Any) -> Any:
        context, steps = _context_for(batch)
        step = steps.get(id(self)) or declared_step(self)
        # A subclass may pass on another shape than it declared, and kernels trust the shape that they were bound to.
        may_misfit = self.fills_memory and (isinstance(batch, np.ndarray) or not isinstance(step, BatchStep))
        if step is None or (may_misfit and not self.is_decoder):
            step = self.bind(_state_of(batch), self._own_column())
        return step.apply(batch, replace(context, ids=batch.astype(np.int64)) if self.is_decoder else context)


def binds_directly(operation: Operation) -> bool:
    """Whether it is a Stage that overrides no part of FFCV's protocol."""
    return all(getattr(getattr(operation, name), "__func__", None) is getattr(Stage, name) for name in _PROTOCOL)


def declared_step(operation: Operation) -> Step | None:
    """What the latest call of `Stage.declare_state_and_memory` on it bound."""
    return operation.unsaved_step.value if isinstance(operation, Stage) and operation.unsaved_step else None


@contextmanager
def running_user_code(context: Context, steps: Mapping[int, Step], salt: int = 0) -> Iterator[None]:
    """Seed Numba's generators for the batch, and let built-in stages find it. `steps` are theirs, by their ids."""
    seed_numba(context.draws.batch_seed() ^ salt)
    token = _running.set((context, steps))
    try:
        yield
    finally:
        _running.reset(token)


def _context_for(batch: Any) -> tuple[Context, Mapping[int, Step]]:
    """Outside a loader, the draws are unseeded."""
    running, count = _running.get(), len(batch)
    if running is None:
        return Context(np.arange(count), Draws(secrets.randbits(64), "", np.arange(count))), {}
    context, steps = running
    return replace(context, ids=np.resize(context.ids, count), draws=context.draws.resized(count)), steps


def _state_of(batch: Any) -> State:
    import torch

    if isinstance(batch, np.ndarray):
        return State(True, torch.device("cpu"), batch.shape[1:], batch.dtype)
    if isinstance(batch, torch.Tensor):
        return State(False, batch.device, tuple(batch.shape[1:]), batch.dtype, is_guess=True)
    return State(False, torch.device("cpu"), (), torch.uint8, is_guess=True)
