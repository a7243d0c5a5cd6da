"""The base class for users' own stages that run on the workers, and compiling their functions into kernels."""

import copy
import ctypes
import functools
import random
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core.errors import NumbaError
from numba.np.unsafe.ndarray import to_fixed_tuple

from .._jit import Code, address_of, primitive, record_at
from ..errors import PipelineError
from ..format.column import Column
from ..kernels.sample import DAMAGED, DONE, STEP, WORKSPACE, SampleKernel, sample_at
from .compiler import Compiler
from .context import Context
from .draws import Draws
from .geometry import unless_declared_still
from .stage import Stage
from .state import State, require_array
from .steps import BatchStep, KernelStep, Step

__all__ = ["SampleStage"]


class SampleStage(Stage):
    """A stage made of a draw for the batch and a Numba function of one sample, which runs on the workers.

    As with a built-in stage, the result depends on the loader's seed and not on its workers, batch size or ranks.
    """

    def draw(self, draws: Draws) -> np.ndarray | Mapping[str, Any] | None:
        """What `apply` needs to know of each sample, chosen with `draws`.

        Return an array with a row for each sample, or a dict of such arrays and of single numbers.
        """
        return None

    @staticmethod
    @abstractmethod
    def apply(source: np.ndarray, target: np.ndarray, drawn: Any) -> None:
        """Fill all of `target` from the read-only `source`. This is a static method, and is compiled with Numba.

        `drawn` is this sample's row of what `draw` returned. A dict's entries become its attributes.
        """

    def output_state(self, state: State) -> State:
        """Override this if `target` has another shape or dtype than the `state` of the input."""
        return state

    def bind(self, state: State, column: Column) -> Step:
        require_array(state)
        stage, function = copy.copy(self), getattr(self.apply, "py_func", self.apply)
        if hasattr(function, "__self__"):
            raise PipelineError(
                "its apply must be a @staticmethod of (source, target, drawn). Pass values through draw"
            )
        output = stage.output_state(replace(state))
        output = replace(output, jit_mode=True, shape=tuple(map(int, output.shape)), dtype=np.dtype(output.dtype))
        hidden = unless_declared_still(self)
        if not Compiler.is_enabled:
            return BatchStep(output, partial(_in_python, stage, function, output), hides_motion=hidden)

        example = _rows(stage, Draws(0, "", np.arange(2)))
        source, target = (ArrayType.of(one.shape, one.dtype, column.size_varies) for one in (state, output))
        compiled = compile_function(function, source, target, example.dtype, example.shape[1:])

        def draw(parameters: np.ndarray, context: Context) -> np.ndarray:
            rows = _rows(stage, context.draws)
            if (rows.dtype, rows.shape[1:]) != (example.dtype, example.shape[1:]):
                raise PipelineError(
                    f"draw returned rows of {rows.dtype} {rows.shape[1:]} after rows of {example.dtype} "
                    f"{example.shape[1:]}. Return the same types and shapes for every batch"
                )
            parameters["source_shape"], parameters["target_shape"] = shape_of(state.shape), shape_of(output.shape)
            parameters["seed"] = context.draws.bits() >> np.uint64(32)
            context.shared[id(parameters)] = rows
            return rows

        def recover(parameters: np.ndarray, context: Context, slot: int, result: int) -> None:
            compiled.raise_again(parameters[slot], context.shared[id(parameters)][slot])

        return KernelStep(output, compiled.kernel, draw, recover=recover, runs_user_code=True, hides_motion=hidden)


def _rows(stage: SampleStage, draws: Draws) -> np.ndarray:
    drawn, count = stage.draw(draws), len(draws)
    if not isinstance(drawn, Mapping):
        return np.ascontiguousarray(_for_each_sample("its result", 0 if drawn is None else drawn, count))
    members = {name: _for_each_sample(repr(name), values, count) for name, values in drawn.items()}
    rows = np.zeros(count, np.dtype([(name, one.dtype, one.shape[1:]) for name, one in members.items()], align=True))
    for name, values in members.items():
        rows[name] = values
    return rows


def _for_each_sample(name: str, given: Any, count: int) -> np.ndarray:
    values = np.asarray(given)
    if isinstance(given, tuple) or values.dtype.kind not in "biufc" or values.shape[:1] not in ((), (count,)):
        raise PipelineError(
            f"in draw, {name} is a {type(given).__name__} of {values.dtype} and shape {values.shape}, for {count} "
            "samples. Return one number, an array with a row for each sample, or a dict of those"
        )
    return values if values.ndim else np.full(count, values)


def _in_python(stage: SampleStage, function: Any, output: State, batch: np.ndarray, context: Context) -> np.ndarray:
    rows, result = _rows(stage, context.draws), np.zeros((len(batch), *shape_of(output.shape)), output.dtype)
    sources = batch.reshape(len(batch), *shape_of(batch.shape[1:]))
    sources.flags.writeable = False
    for source, target, row in zip(sources, result, rows.view(np.recarray), strict=True):
        function(source, target, row)
    return result.reshape(len(batch), *output.shape)


_MOST_CHANNELS = 4


def shape_of(shape: Sequence[int]) -> tuple[int, ...]:
    """As the function sees it. A sample that is one number is an array of one, so that it can be written to."""
    return tuple(shape) or (1,)


class ArrayType(NamedTuple):
    """What the machine code depends on. The sizes of the leading axes may change without a new compilation.

    The others are compiled in. Knowing the channels, the compiler can unroll a loop over them. Knowing the width too,
    it can see that an index such as `width - 1 - x` is never negative, and vectorise the loop over a row.
    """

    dtype: np.dtype
    free_axes: int
    fixed_axes: tuple[int, ...]

    @classmethod
    def of(cls, shape: Sequence[int], dtype: Any, sizes_differ: bool) -> "ArrayType":
        shape = tuple(map(int, shape_of(shape)))
        fixed = shape[1:]
        if sizes_differ:
            fixed = fixed[-1:] if shape[-1] <= _MOST_CHANNELS else ()
        # Numba has no half precision, so its bits travel as int16.
        return cls(np.dtype(np.int16 if np.dtype(dtype) == np.float16 else dtype), len(shape) - len(fixed), fixed)

    @property
    def ndim(self) -> int:
        return self.free_axes + len(self.fixed_axes)

    def at(self, address: int, shape: np.ndarray) -> np.ndarray:
        memory = (ctypes.c_char * (int(shape.prod()) * self.dtype.itemsize)).from_address(int(address))
        return np.frombuffer(memoryview(memory), self.dtype).reshape(shape)


class CompiledFunction(NamedTuple):
    """An exception cannot leave a kernel. `raise_again(parameters, drawn)` repeats the call from Python to get it."""

    kernel: SampleKernel
    raise_again: Callable[[Any, Any], None]


@primitive(types.voidptr)
def _pointer(code: Code, address: Any) -> Any:
    return code.builder.inttoptr(address, code.ir_type(code.result))


@functools.lru_cache(maxsize=256)
def compile_function(
    function: Callable[..., Any], source: ArrayType, target: ArrayType, row_type: np.dtype, row_shape: tuple[int, ...]
) -> CompiledFunction:
    """The kernel's constants are the drawn rows, of `row_type` and `row_shape`."""
    body = _typed(function, (source.dtype, source.ndim), (target.dtype, target.ndim), row_type, row_shape)
    members = [(name, np.int64) for name in ("source", "target", "seed")]
    shapes = [("source_shape", np.int64, (source.ndim,)), ("target_shape", np.int64, (target.ndim,))]
    parameters = np.dtype([*members, *shapes], align=True)
    # Seeding takes microseconds, so it is done only for a function that draws.
    draws = "_random_state" in body.inspect_llvm(body.signatures[0])
    size, arguments = parameters.itemsize, (numba.from_dtype(parameters), body.signatures[0][2])
    try:
        # Loops that LLVM has once optimised for any shape stay slow, so Numba merges the function before that.
        with_shapes = _with_shapes(numba.njit(inline="always")(function), source, target, arguments)
    except NumbaError:  # It cannot merge some functions, such as those that use object mode.
        with_shapes = _with_shapes(body, source, target, arguments)

    def entry(step_address: int, slot: int, workspace_address: int) -> int:
        step, workspace = record_at(step_address, STEP), record_at(workspace_address, WORKSPACE)
        own = record_at(step.parameters + slot * size, parameters)
        own.source = address_of(sample_at(step.source, slot, workspace).data)
        own.target = address_of(sample_at(step.target, slot, workspace).data)
        rows = numba.carray(_pointer(step.constants), (slot + 1,) + row_shape, row_type)  # noqa: RUF005
        if draws:
            np.random.seed(own.seed)
            random.seed(own.seed ^ 1)
        try:
            with_shapes(own, rows[slot])
        except Exception:
            return DAMAGED
        return DONE

    def raise_again(own: Any, drawn: Any) -> None:
        body(source.at(own["source"], own["source_shape"]), target.at(own["target"], own["target_shape"]), drawn)
        raise PipelineError("its apply raised an exception. To see it, call Compiler.set_enabled(False) first")

    kernel = SampleKernel(entry)
    kernel.parameters = parameters
    kernel.compiled = numba.cfunc("int64(int64, int64, int64)", error_model="numpy")(entry)
    return CompiledFunction(kernel, raise_again)


def _with_shapes(function: Any, source: ArrayType, target: ArrayType, arguments: tuple[Any, Any]) -> Any:
    """A compiled call of `function` on the arrays that a sample's parameters point to."""
    (source_type, source_free, source_fixed), (target_type, target_free, target_fixed) = source, target

    def call(own: Any, drawn: Any) -> None:
        source_shape = to_fixed_tuple(own.source_shape, source_free) + source_fixed
        target_shape = to_fixed_tuple(own.target_shape, target_free) + target_fixed
        function(
            numba.carray(_pointer(own.source), source_shape, source_type),
            numba.carray(_pointer(own.target), target_shape, target_type),
            drawn,
        )

    return numba.njit(arguments, error_model="numpy")(call)


@functools.lru_cache(maxsize=256)
def _typed(
    function: Callable[..., Any],
    source: tuple[np.dtype, int],
    target: tuple[np.dtype, int],
    row_type: np.dtype,
    row_shape: tuple[int, ...],
) -> Any:
    """The function compiled by itself, for arrays of a dtype and a number of axes. This finds the user's mistakes."""
    try:
        row = numba.from_dtype(row_type)
        arguments = (
            types.Array(numba.from_dtype(source[0]), source[1], "C", readonly=True),
            types.Array(numba.from_dtype(target[0]), target[1], "C"),
            types.Array(row, len(row_shape), "C") if row_shape else row,
        )
        body = numba.njit(arguments, nogil=True, error_model="numpy")(function)
    except (NumbaError, TypeError) as error:
        raise PipelineError(f"Numba cannot compile its apply(source, target, drawn).\n{error}") from None
    if body.nopython_signatures[0].return_type != types.none:
        raise PipelineError("its apply returns a value, which would be lost. Write the result into `target` instead")
    return body
