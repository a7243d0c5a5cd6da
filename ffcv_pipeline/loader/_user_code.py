"""Running an operation through the public protocol: `generate_code` and its attributes."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import PipelineError
from ..pipeline import Compiler, Operation, State, _context, _numba_state
from ..pipeline._context import Context


class UserCode:
    """An operation's functions, compiled if its state asks for that. Numba does the work at the first call."""

    def __init__(self, operation: Operation, state: State, is_decoder: bool, has_shared: bool) -> None:
        function = operation.generate_code()
        if not callable(function):
            raise PipelineError(f"generate_code returned {function!r}. Return a function of (batch, memory)")
        self._is_decoder = is_decoder
        self._with_indices = bool(getattr(function, "with_indices", False))
        self._is_parallel = bool(getattr(function, "is_parallel", False))
        self._builtin: Callable[..., Any] | None = getattr(function, "without_memory", None)
        self._is_compiled = state.jit_mode and Compiler.is_enabled and not self._builtin
        self._metadata = operation.metadata
        if not self._builtin:
            self._check_arguments(function, has_shared)
        self._function = self._compile(function)
        self._fill_shared = self._compile(operation.generate_code_for_shared_state()) if has_shared else None
        if self._is_parallel or any(map(_is_compiled_parallel, (self._function, self._fill_shared))):
            _numba_state.start_pool()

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

    def fill_shared(self, shared: Any, context: Context, workers: int) -> None:
        if self._fill_shared:
            self._call(self._fill_shared, [shared], context, workers, salt=1)

    def run(self, batch: Any, memory: Any, shared: Any, state: State, context: Context, workers: int) -> Any:
        if self._builtin:
            return self._call(self._builtin, [batch], context, workers)
        arguments = [batch, memory, self._metadata, context.region] if self._is_decoder else [batch, memory]
        if self._with_indices:
            arguments.append(context.ids.copy())
        if shared is not None:
            arguments.append(shared)
        result = self._call(self._function, arguments, context, workers)
        if result is None:
            raise PipelineError("its function returned None. Return the batch, or the memory that it filled")
        if self._is_compiled and isinstance(result, np.ndarray) and result.dtype == np.int16:
            return result.view(np.float16) if state.dtype == np.float16 else result
        return result

    def _call(
        self, function: Callable[..., Any], arguments: list[Any], context: Context, workers: int, salt: int = 0
    ) -> Any:
        if self._is_compiled:  # Numba has no half precision, so as in FFCV its bits travel as int16.
            arguments = [_half_as_int16(argument) for argument in arguments]
        threads = (Compiler.num_threads or workers) if self._is_parallel else None
        with _numba_state.pool_held(threads) if self._is_compiled or threads else contextlib.nullcontext():
            _numba_state.seed_numba(context.draws.batch_seed() ^ salt)
            token = _context.current.set(context)
            try:
                return function(*arguments)
            finally:
                _context.current.reset(token)


def _is_compiled_parallel(function: Any) -> bool:
    return bool(getattr(function, "targetoptions", {}).get("parallel"))


def _half_as_int16(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_half_as_int16, value))
    return value.view(np.int16) if isinstance(value, np.ndarray) and value.dtype == np.float16 else value
