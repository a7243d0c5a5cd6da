"""From an operation written for FFCV, with `declare_state_and_memory` and `generate_code`, to a step."""

import contextlib
import inspect
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numba
import numpy as np
import torch

from ..cuda import resolve_device
from ..errors import PipelineError
from ..format.column import Column
from ..storage import region
from ..storage.region import EncodedBatch
from .allocation_query import AllocationQuery
from .compiler import Compiler, pool_held, start_pool
from .context import Context, Host
from .geometry import unless_declared_still
from .operation import Operation
from .stage import Stage, Unsaved, binds_directly, declared_step, running_user_code
from .state import State, is_tensor
from .steps import BatchStep, Step

_PACKAGE = __name__.partition(".")[0]
memory_read = numba.njit(nogil=True)(region.memory_read)


class GeneratedCode:
    """What a loader's operations returned from `generate_code`. It lasts from epoch to epoch, as compiling is slow."""

    def __init__(self) -> None:
        self.functions: dict[object, _Functions] = {}
        self.lock = threading.RLock()  # An abandoned epoch's stage may still be running when the next epoch starts.
        self.process = os.getpid()


def bind(
    operation: Operation, state: State, column: Column, code: GeneratedCode, place: object, *, is_first: bool
) -> Step:
    """The step of any stage. `place` tells apart the places where one object stands."""
    is_direct = binds_directly(operation)
    if not is_direct or type(operation).__module__.partition(".")[0] != _PACKAGE:  # FFCV promises these to subclasses.
        operation.accept_field(column.field)
        needs_metadata = (is_first and not is_direct) or type(operation).accept_globals is not Operation.accept_globals
        if column.is_known or needs_metadata:
            operation.accept_globals(_metadata_for(operation, column)[0], memory_read)
        else:
            if "memory_read" in vars(operation):  # Then `metadata` is from another loader, and not the user's own.
                vars(operation).pop("metadata", None)
            vars(operation).update(memory_read=memory_read, unsaved_column=Unsaved(column))
    if is_direct and isinstance(operation, Stage):
        return operation.bind(state, column)

    output, memory = _checked(operation.declare_state_and_memory(replace(state)), state)
    shared = operation.declare_shared_memory(replace(state))
    if (key := (place, id(operation))) not in code.functions:
        code.functions[key] = _Functions(operation, output, is_first, shared is not None)
    functions = code.functions[key]

    def step_over(inherited: Step | None) -> Step:
        """`inherited` is what the operation's built-in base class declared, if it has one."""
        steps = {id(operation): inherited} if inherited else {}

        def run(batch: Any, context: Context) -> Any:
            if shared and id(operation) not in context.shared:
                context.shared[id(operation)] = context.host.allocate(shared, "shared")
                functions.fill_shared(context.shared[id(operation)], context, steps)
            return functions.run(batch, _allocate(memory, context.host), output, column, context, steps)

        rebind = inherited and inherited.rebind
        return BatchStep(
            output,
            run,
            reads_storage=is_first,
            runs_user_code=True,
            motion=inherited.motion if inherited else None,
            hides_motion=(inherited and inherited.hides_motion) or unless_declared_still(operation),
            shared=inherited.shared if inherited else None,
            rebind=(lambda all_shared: step_over(rebind(all_shared))) if rebind else None,
        )

    return step_over(declared_step(operation))


class _Functions:
    """An operation's functions, compiled if its state asks for that. Numba does the work at the first call."""

    def __init__(self, operation: Operation, state: State, is_decoder: bool, has_shared: bool) -> None:
        function = operation.generate_code()
        if not callable(function):
            raise PipelineError(f"generate_code returned {function!r}. Return a function of (batch, memory)")
        self._operation, self._is_decoder = operation, is_decoder
        self._with_indices = bool(getattr(function, "with_indices", False))
        self._is_parallel = bool(getattr(function, "is_parallel", False))
        self._builtin: Callable[..., Any] | None = getattr(function, "without_memory", None)
        self._is_compiled = state.jit_mode and Compiler.is_enabled and not self._builtin
        if not self._builtin:
            self._check_arguments(function, has_shared)
        self._function = self._compile(function)
        self._fill_shared = self._compile(operation.generate_code_for_shared_state()) if has_shared else None
        if self._is_parallel or any(map(_is_compiled_parallel, (self._function, self._fill_shared))):
            start_pool()

    def _compile(self, function: Any) -> Any:
        return Compiler.compile(function) if self._is_compiled and function else function

    def _check_arguments(self, function: Callable[..., Any], has_shared: bool) -> None:
        names = ["sample_ids", "memory", "metadata", "storage_state"] if self._is_decoder else ["batch", "memory"]
        names += ["indices"] * self._with_indices + ["shared"] * has_shared
        try:
            inspect.signature(getattr(function, "py_func", function)).bind(*names)
        except TypeError:
            hint = "" if self._is_decoder else " (a decoder derives from its field's, or is a PipelineSpec's decoder)"
            raise PipelineError(f"its function must take ({', '.join(names)}){hint}") from None
        except ValueError:  # It has no signature to check.
            pass

    def fill_shared(self, shared: Any, context: Context, steps: Mapping[int, Step]) -> None:
        if self._fill_shared:
            self._call(self._fill_shared, [shared], context, steps, salt=1)

    def run(
        self, batch: Any, memory: Any, state: State, column: Column, context: Context, steps: Mapping[int, Step]
    ) -> Any:
        if self._builtin:
            return self._call(self._builtin, [batch], context, steps)
        function, arguments = self._function, [batch, memory]
        if self._is_decoder:
            metadata, bases = _metadata_for(self._operation, column)
            arguments += [metadata, context.encoded.complete_region()]
            if bases is not None:
                function = _by_file(function, bases, self._with_indices)
        if self._with_indices:
            arguments.append(context.ids.copy())
        if id(self._operation) in context.shared:
            arguments.append(context.shared[id(self._operation)])
        result = self._call(function, arguments, context, steps)
        if result is None:
            raise PipelineError("its function returned None. Return the batch, or the memory that it filled")
        if self._is_compiled and isinstance(result, np.ndarray) and result.dtype == np.int16:
            return result.view(np.float16) if state.dtype == np.float16 else result
        return result

    def _call(
        self,
        function: Callable[..., Any],
        arguments: list[Any],
        context: Context,
        steps: Mapping[int, Step],
        salt: int = 0,
    ) -> Any:
        if self._is_compiled:  # Numba has no half precision, so as in FFCV its bits travel as int16.
            arguments = [_half_as_int16(argument) for argument in arguments]
        threads = (Compiler.num_threads or context.host.workers) if self._is_parallel else None
        pool = pool_held(threads) if self._is_compiled or threads else contextlib.nullcontext()
        with pool, running_user_code(context, steps, salt):
            return function(*arguments)


def _checked(declared: Any, before: State) -> tuple[State, Any]:
    if not (isinstance(declared, tuple | list) and len(declared) == 2 and isinstance(declared[0], State)):
        raise PipelineError(f"declare_state_and_memory returned {declared!r}. Return (state, memory)")
    state, memory = declared
    queries = memory if isinstance(memory, tuple | list) else [memory]
    if not all(query is None or isinstance(query, AllocationQuery) for query in queries):
        raise PipelineError(f"it asks for the memory {memory!r}. Give None, an AllocationQuery or a tuple of them")
    if state.jit_mode and (is_tensor(before) or before.device.type != "cpu"):
        raise PipelineError("it is compiled with Numba, but gets a tensor. Put it before ToTensor()")
    return replace(state, device=resolve_device("cpu" if state.device is None else state.device)), memory


def _allocate(memory: Any, host: Host) -> Any:
    if isinstance(memory, tuple | list):
        return tuple(query and host.allocate(query, part) for part, query in enumerate(memory))
    return memory and host.allocate(memory, 0)


def _is_compiled_parallel(function: Any) -> bool:
    return bool(getattr(function, "targetoptions", {}).get("parallel"))


def _half_as_int16(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_half_as_int16, value))
    return value.view(np.int16) if isinstance(value, np.ndarray) and value.dtype == np.float16 else value


def sample_decoder(column: Column) -> Callable[[int, EncodedBatch], Any]:
    """A custom field's decoder for one sample, outside a loader. It runs as plain Python, so nothing is compiled."""
    decoder = column.field.get_decoder_class()()
    metadata, bases = _metadata_for(decoder, column)
    decoder.accept_field(column.field)
    decoder.accept_globals(metadata, memory_read)
    _, memory = decoder.declare_state_and_memory(State(True, torch.device("cpu"), (), np.dtype("u1")))
    decode = decoder.generate_code() if bases is None else _by_file(decoder.generate_code(), bases, False)
    return lambda one, sample: decode(np.array([one]), _allocate(memory, Host()), metadata, sample.region)[0]


def _metadata_for(decoder: Operation, column: Column) -> tuple[np.ndarray, np.ndarray | None]:
    """With each sample's base, if the decoder has to be run by file. Built-in ones and their subclasses do not."""
    return column.as_stored if column.as_stored and not isinstance(decoder, Stage) else (column.metadata, None)


def _by_file(decode: Callable[..., Any], bases: np.ndarray, with_indices: bool) -> Callable[..., Any]:
    """`decode` for a custom field in a dataset of several files.

    Its pointers are offsets in the sample's own file, and nothing says which members they are. So it is called for
    each stretch of the batch that lies in one file, and `memory_read` adds that file's base.
    """

    def decode_stretches(ids: np.ndarray, memory: Any, metadata: np.ndarray, storage: Any, *rest: Any) -> Any:
        parts, results = bases[ids], []
        for first, last in pairwise([*np.flatnonzero(np.diff(parts, prepend=-1)).tolist(), len(ids)]):
            own = slice(first, last)
            extra = (rest[0][own], *rest[1:]) if with_indices else rest
            in_file = storage._replace(base=int(parts[first]))
            results.append(decode(ids[own], _cut(memory, own), metadata, in_file, *extra))
        return _joined(results)

    return decode_stretches


def _cut(memory: Any, own: slice) -> Any:
    if isinstance(memory, tuple):
        return tuple(_cut(part, own) for part in memory)
    return None if memory is None else memory[own]


def _joined(results: list[Any]) -> Any:
    first = results[0]
    if len(results) == 1 or first is None:
        return first
    if isinstance(first, np.ndarray | torch.Tensor) and len({tuple(each.shape[1:]) for each in results}) == 1:
        return np.concatenate(results) if isinstance(first, np.ndarray) else torch.cat(results)
    if isinstance(first, list):
        return [item for each in results for item in each]
    if type(first) is tuple:
        return tuple(_joined(list(members)) for members in zip(*results, strict=True))
    raise PipelineError(
        "with several files, a custom field's decoder is called for one file's samples at a time, and its "
        "results cannot be joined. Return a list, or an array or tensor in which each sample has the same shape"
    )
