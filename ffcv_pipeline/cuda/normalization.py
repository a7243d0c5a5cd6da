"""Normalising a tensor: on a GPU with the kernel in normalize.cu where that works, otherwise with torch."""

import functools
import itertools
import math
import threading
import warnings
from collections.abc import Callable
from importlib import resources
from types import SimpleNamespace

import numpy as np
import torch

from .._extras import require

Numbers = tuple[float, ...]
Method = Callable[[torch.Tensor, Numbers, Numbers, int, torch.dtype], torch.Tensor]

_KERNEL_TYPES = (torch.float16, torch.bfloat16, torch.float32)
_THREADS_PER_BLOCK = 256
_PER_BLOCK = _THREADS_PER_BLOCK * 8  # PER_THREAD in normalize.cu.

_methods: dict[torch.device, Method] = {}
_choosing = threading.Lock()


def normalize(batch: torch.Tensor, mean: Numbers, std: Numbers, axis: int, dtype: torch.dtype) -> torch.Tensor:
    """`(batch - mean) / std` along an axis, in the batch's own layout and on the current stream."""
    if not batch.is_cuda:
        return with_torch(batch, mean, std, axis, dtype)
    with torch.cuda.device(batch.device):  # CuPy follows the thread's current GPU.
        suits_kernel = batch.dtype == torch.uint8 and dtype in _KERNEL_TYPES and batch.numel() > 0
        return (method_for(batch.device) if suits_kernel else with_torch)(batch, mean, std, axis, dtype)


def with_torch(batch: torch.Tensor, mean: Numbers, std: Numbers, axis: int, dtype: torch.dtype) -> torch.Tensor:
    precise = torch.float64 if dtype == torch.float64 else torch.float32
    if batch.is_cuda:
        moments = _uploaded(_moments, mean, std, precise, torch.cuda.current_stream(batch.device))
    else:
        moments = _moments(mean, std, precise).to(batch.device)
    centre, spread = moments.view(2, *(-1 if dimension == axis else 1 for dimension in range(batch.ndim)))
    return (batch - centre).div_(spread).to(dtype)


def method_for(gpu: torch.device) -> Method:
    """The kernel, if it compiles and agrees with torch on this GPU, which must be the current one."""
    with _choosing:
        if gpu not in _methods:
            try:
                _methods[gpu] = _checked(_Kernel(), gpu)
            except Exception as error:  # CuPy, NVRTC and the driver each have their own.
                has_warned, _methods[gpu] = with_torch in _methods.values(), with_torch
                if not has_warned:
                    warnings.warn(f"NormalizeImage uses slower torch operations on {gpu}. {error}", stacklevel=1)
        return _methods[gpu]


class _Kernel:
    def __init__(self) -> None:
        extra = "cuda13" if str(torch.version.cuda).startswith("13.") else "cuda12"
        self._cupy = require("cupy", extra, "Its kernel")
        source = resources.files(__package__).joinpath("normalize.cu").read_text()
        self._launch = self._cupy.RawKernel(source, "normalize_pixels")

    def __call__(self, batch: torch.Tensor, mean: Numbers, std: Numbers, axis: int, dtype: torch.dtype) -> torch.Tensor:
        stream = torch.cuda.current_stream(batch.device)
        tables = _uploaded(_tables, mean, std, dtype, stream)
        result = torch.empty_like(batch, dtype=dtype)
        if result.stride() != batch.stride():  # It has gaps or repeats.
            batch = torch.empty_like(result, dtype=torch.uint8).copy_(batch)
        addresses = batch.data_ptr(), result.data_ptr(), tables.data_ptr()
        sizes = dtype.itemsize, batch.numel(), len(mean), max(batch.stride(axis), 1)
        # Only recent versions of torch give their streams this method.
        shared = SimpleNamespace(__cuda_stream__=lambda: (0, stream.cuda_stream))
        with self._cupy.cuda.Stream.from_external(shared):
            self._launch((-(-batch.numel() // _PER_BLOCK),), (_THREADS_PER_BLOCK,), (*addresses, *sizes))
        return result


def _checked(kernel: Method, gpu: torch.device) -> Method:
    """Tries every branch of the kernel. The comparisons make the host wait, once in the life of the process."""
    shape, mean, std = (15, 3, 23, 3), (120.5, 99.0, 7.25), (58.0, 3.5, 110.0)
    count = math.prod(shape)
    pixels = (torch.arange(count + 1, device=gpu) * 7 % 256).to(torch.uint8)
    for dtype, axis, start in itertools.product(_KERNEL_TYPES, (1, 3), (0, 1)):
        batch = pixels[start : start + count].view(shape)
        found, expected = (method(batch, mean, std, axis, dtype).float() for method in (kernel, with_torch))
        if not torch.allclose(found, expected, rtol=2 * torch.finfo(dtype).eps, atol=1e-5):
            raise ArithmeticError(f"Its kernel gives wrong {dtype} values. Check that CuPy is built for torch's CUDA.")
    return kernel


def _moments(mean: Numbers, std: Numbers, dtype: torch.dtype) -> torch.Tensor:
    return torch.tensor([mean, std], dtype=dtype, device="cpu")


def _tables(mean: Numbers, std: Numbers, dtype: torch.dtype) -> torch.Tensor:
    values = (np.arange(256) - np.array(mean)[:, None]) / np.array(std)[:, None]
    # Torch would round twice on the way to float16, and then differ from arrays on the CPU.
    return torch.from_numpy(values.astype(np.float16) if dtype == torch.float16 else values).to(dtype)


@functools.lru_cache(maxsize=64)
def _uploaded(
    make: Callable[[Numbers, Numbers, torch.dtype], torch.Tensor],
    mean: Numbers,
    std: Numbers,
    dtype: torch.dtype,
    stream: torch.cuda.Stream,
) -> torch.Tensor:
    """Each stream has its own copy, so none has to wait for the upload or be guarded against the memory's reuse."""
    return make(mean, std, dtype).pin_memory().to(stream.device, non_blocking=True)
