"""Defining an operation of native code directly in LLVM IR."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


@dataclass
class Code:
    """Where a primitive writes its instructions, with the Numba types of its arguments and result."""

    context: Any
    builder: Any
    types: tuple[Any, ...]
    result: Any

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        """Call an LLVM intrinsic or a function of the C library."""
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), arguments)

    def ir_type(self, numba_type: Any) -> Any:
        return self.context.get_value_type(numba_type)

    def has_feature(self, feature: str) -> bool:
        """Whether the CPU being compiled for has, say, "avx2"."""
        return f"+{feature}" in self.context.codegen().magic_tuple()[2].split(",")


def primitive(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(code, *llvm_values)` into a function that native code can call.

    `result` is a Numba type, or a function of the arguments' types that gives one. Integers arrive as 64 bits.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(Code(context, builder, signature.args, signature.return_type), *values)
            return context.get_dummy_value() if value is None else value

        @functools.wraps(emit)
        def typer(_: Any, *arguments: Any) -> Any:
            try:
                returned = result if isinstance(result, types.Type) else result(*arguments)
            except AttributeError:  # Numba also tries with the constants' values forgotten.
                return None
            return returned(*(types.int64 if isinstance(a, types.Integer) else a for a in arguments)), generate

        return intrinsic(prefer_literal=True)(typer)

    return decorate
