"""The two kinds of built-in stage.

The planner calls their private methods directly. They also honour the public protocol of `Operation`, through which
a subclass that overrides part of it is run like any user's stage.
"""

import copy
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numba
import numpy as np

from ..errors import PipelineError
from ..kernels.sample import SampleKernel
from ._context import Context, context_for
from ._program import Call, Place, Program, Step
from .allocation_query import Allocation, AllocationQuery
from .operation import Operation
from .state import State

_PROTOCOL = ("declare_state_and_memory", "generate_code", "declare_shared_memory", "generate_code_for_shared_state")


def is_tensor(state: State) -> bool:
    return type(state.dtype).__module__ == "torch"


def require_array(state: State) -> None:
    if is_tensor(state):
        raise PipelineError("it works on arrays, but gets a tensor. Put it before ToTensor()")


def require_tensor(state: State) -> None:
    if state.jit_mode and not is_tensor(state):
        raise PipelineError("it works on tensors, but gets an array. Put ToTensor() before it")


def require_image(state: State, *, rgb: bool = True) -> None:
    """With `rgb`, three channels of uint8; else any channels of any type."""
    require_array(state)
    if len(state.shape) != 3 or 0 in state.shape or (rgb and state.shape[2] != 3):
        wanted = "3" if rgb else "channels"
        raise PipelineError(f"it works on images of height x width x {wanted}, but gets shape {tuple(state.shape)}")
    if rgb and np.dtype(state.dtype) != np.uint8:
        raise PipelineError(
            f"it works on uint8 pixels, but gets {np.dtype(state.dtype)}. Put it before NormalizeImage or Convert"
        )


class Builtin(Operation):
    _is_decoder: ClassVar[bool] = False
    _reads_storage: ClassVar[bool] = False
    _overwrites_input: ClassVar[bool] = False  # In `generate_code` only, because subclasses of FFCV's count on it.
    _input: State  # Both are set when the stage is declared.
    _output: State

    @abstractmethod
    def _declare(self, state: State) -> State:
        """The resulting state. Raises PipelineError, with the rest of a sentence, if the stage cannot stand here."""

    @abstractmethod
    def _apply(self, batch: Any, context: Context) -> Any:
        """The result for a whole batch, which is left as it is. A decoder's batch is the sample ids."""

    def declare_state_and_memory(self, previous_state: State) -> tuple[State, Allocation | None]:
        self._input = previous_state
        self._output = state = self._declare(previous_state)
        return state, AllocationQuery(state.shape, state.dtype) if state.jit_mode else None

    def generate_code(self) -> Callable[..., Any]:
        """Plain Python that a subclass's compiled function can call too, with the arguments that FFCV's takes."""

        def apply(batch: Any, memory: Any = None, indices: Any = None) -> Any:
            context, stage = context_for(batch), copy.copy(self)
            vars(stage).update(context.declarations.get(id(self), {}))
            return stage._apply(batch, replace(context, ids=batch.astype(np.int64)) if self._is_decoder else context)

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
        if self._is_decoder or self._overwrites_input:
            code = decode if self._is_decoder else overwrite
        elif not (self._output.jit_mode if hasattr(self, "_output") else isinstance(self, SampleOperation)):
            code = apply
        code.without_memory = apply  # What the loader calls if the function reaches it unwrapped.
        return numba.extending.register_jitable(code)

    def _declaration(self) -> dict[str, Any]:
        """What the loader has just told this object, and the next pipeline that holds it will replace."""
        return {name: vars(self)[name] for name in ("field", "metadata", "_input", "_output") if name in vars(self)}

    def _meet(self, others: list["Builtin"]) -> None:
        """Called with the plan's built-in stages once all are declared. May raise as `_declare` does."""

    def _is_fusable(self) -> bool:
        return all(getattr(getattr(self, name), "__func__", None) is getattr(Builtin, name) for name in _PROTOCOL)


class BatchOperation(Builtin):
    """A stage that is Python on a whole batch."""

    def _is_light(self) -> bool:
        """Whether it takes only microseconds, and starts nothing on a device, so that `next()` can do it."""
        return True


class SampleOperation(Builtin):
    """A stage that draws parameters for the batch and applies a kernel to each sample, on the workers."""

    _kernel: ClassVar[SampleKernel]
    _mixes_samples: ClassVar[bool] = False  # Then `_call` gets the finished batch, and may point into it.
    _works_in_place: ClassVar[bool] = False  # Its kernel also takes one image as both source and target.
    _is_mirror: ClassVar[bool] = False  # Its only parameter is `mirror`...
    _can_mirror: ClassVar[bool] = False  # ...which this stage has too, and so can take over.

    def _declare(self, state: State) -> State:
        require_image(state)
        return replace(state, jit_mode=True)

    def _draw(self, parameters: np.ndarray, context: Context) -> None:
        """Fill in each sample's zeroed record of `_kernel.parameters`."""

    def _constants(self) -> np.ndarray | None:
        return None

    def _calls_user_code(self) -> bool:
        """Whether `_draw` does, and so must not run on the user's thread."""
        return False

    def _call(self, context: Context, batch: np.ndarray | None) -> Call:
        parameters = np.zeros(len(context.ids), self._kernel.parameters)
        self._draw(parameters, context)
        return Call(self._kernel, parameters, self._constants())

    def _apply(self, batch: Any, context: Context) -> Any:
        stage, source = copy.copy(self), None
        if not self._is_decoder:  # Kernels trust the shapes, so those come from the batch itself.
            source = np.ascontiguousarray(batch)
            stage._input = State(True, _cpu(), source.shape[1:], source.dtype)
            stage._output = stage._declare(stage._input)
        result = np.empty((len(batch), *stage._output.shape), stage._output.dtype)
        step = Step(
            stage._call(context, source), Place() if source is None else Place.of_batch(source), Place.of_batch(result)
        )
        program = Program([step], len(batch), (source, result))
        context.run(program)
        if program.failure:
            raise program.failure[1]
        return result


def _cpu() -> Any:
    import torch

    return torch.device("cpu")
