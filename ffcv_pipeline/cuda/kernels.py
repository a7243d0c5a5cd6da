"""Compiling and launching the kernels in this package's .cu files, and checking them at first use on each GPU."""

import functools
import threading
import warnings
from collections.abc import Callable, Mapping
from importlib import resources
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from .._utils.extras import require
from ..errors import MissingExtraError

Argument = torch.Tensor | int | float | None


def import_cupy(purpose: str = "The GPU kernel") -> ModuleType:
    """CuPy, or an error that names the extra which suits this torch."""
    return require("cupy", "cuda13" if str(torch.version.cuda).startswith("13.") else "cuda12", purpose)


class Kernels:
    """The kernels in some .cu files, which are joined in order. They follow `declarations`.

    Each other keyword becomes a macro. Nothing is compiled until the first launch on a GPU, which therefore must not
    be inside a CUDA graph's capture.
    """

    def __init__(self, *files: str, declarations: str = "", **macros: int) -> None:
        self._files, self._declarations = files, declarations
        self.options = tuple(f"-D{name}={value}" for name, value in macros.items())

    @functools.cached_property
    def source(self) -> str:
        texts = (resources.files(__package__).joinpath(file).read_text() for file in self._files)
        return self._declarations + "\n".join(texts)

    def launch(
        self,
        name: str,
        gpu: torch.device,
        grid: tuple[int, ...],
        threads: int,
        *arguments: Argument,
        shared_bytes: int = 0,
    ) -> None:
        """Queue a kernel on torch's current stream, with `shared_bytes` of dynamic shared memory for each block.

        A tensor is passed as its address and None as a null pointer. CuPy passes an int as a `long long` and a float
        as a `double`, so every parameter of a kernel has 64 bits.
        """
        cupy, stream = import_cupy(), torch.cuda.current_stream(gpu)
        # Only recent versions of torch give their streams this method.
        shared = SimpleNamespace(__cuda_stream__=lambda: (0, stream.cuda_stream))
        with torch.cuda.device(gpu), cupy.cuda.Stream.from_external(shared):  # CuPy follows the thread's current GPU.
            _kernel(cupy, self, name)(grid, (threads,), as_numbers(arguments), shared_mem=shared_bytes)


def c_struct(record: np.dtype, names: Mapping[np.dtype, str]) -> str:
    """The declaration of an aligned record of integers and other records. `names` has those of all the records."""
    types: dict[np.dtype, str] = {np.dtype(np.int32): "int", np.dtype(np.int64): "long long", **names}
    members = "".join(f" {types[record[member]]} {member};" for member in record.names or ())
    name = names[record]
    return f'struct {name} {{{members} }};\nstatic_assert(sizeof({name}) == {record.itemsize}, "{name}");\n'


def as_numbers(arguments: tuple[Argument, ...]) -> tuple[int | float, ...]:
    return tuple(
        value.data_ptr() if isinstance(value, torch.Tensor) else 0 if value is None else value for value in arguments
    )


@functools.cache
def _kernel(cupy: ModuleType, kernels: Kernels, name: str) -> Any:
    return cupy.RawKernel(kernels.source, name, kernels.options)


class Problem(NamedTuple):
    text: str
    lacks_cupy: bool


class FirstUseCheck:
    """Whether some kernels can be trusted on a GPU, found out once for each.

    Args:
        check: Runs the kernels on a GPU and their plain reference, and raises if they differ. It may wait for the GPU.
        fallback: What happens without the kernels, as the start of a sentence that ends "on cuda:0".
    """

    def __init__(self, check: Callable[[torch.device], None], fallback: str) -> None:
        self._check, self._fallback = check, fallback
        self._lock = threading.Lock()
        self.forget()

    def forget(self) -> None:
        """Check again at the next use, as a new process would."""
        self._problems: dict[torch.device, Problem | None] = {}
        self._has_warned = False

    def problem(self, gpu: torch.device) -> Problem | None:
        """Why the kernels cannot be used there, for a caller that tells the user itself."""
        with self._lock:
            if gpu not in self._problems:
                try:
                    import_cupy()
                    self._check(gpu)
                    self._problems[gpu] = None
                except Exception as error:  # CuPy, NVRTC and the driver each have their own.
                    self._problems[gpu] = Problem(str(error) or repr(error), isinstance(error, MissingExtraError))
            return self._problems[gpu]

    def passes(self, gpu: torch.device) -> bool:
        """The first failure on any GPU gives a warning."""
        problem = self.problem(gpu)
        with self._lock:
            if problem and not self._has_warned:
                self._has_warned = True
                warnings.warn(f"{self._fallback} on {gpu}. {problem.text}", stacklevel=1)
        return problem is None
