"""What a per-sample kernel looks like, and the records through which it is called."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._jit import Native, Span, address_of, inline, record_at, span_at

# A kernel's result. A negative one asks to be called again with that many more bytes of scratch space.
DONE = 0
UNSUPPORTED = 1  # A kind of JPEG that the kernel leaves to OpenCV.
DAMAGED = 2

# Where a batch of samples lies. A stride of 0 means one sample, at offset `address` in each worker's own memory.
PLACE = np.dtype([(name, np.int64) for name in ("address", "stride", "size", "height", "width", "channels")])
STEP = np.dtype(
    [
        ("kernel", np.int64),
        ("source", PLACE),
        ("target", PLACE),
        ("parameters", np.int64),
        ("constants", np.int64),
        ("constants_size", np.int64),
    ],
    align=True,
)
# A worker's memory starts with the `reserved` bytes of the samples that pass from step to step. It ends with the `kept`
# bytes that a kernel leaves for the later steps of the same sample, if the caller sets `can_keep` and zeroes `kept`
# before each sample. Kernels may use the rest as they like.
# `cache` is 0, or the address of CACHE_SIZE more bytes, aligned to 64 and zero at first, where the JPEG decoder keeps
# its tables from one sample to the next.
_WORKSPACE_MEMBERS = ("address", "size", "reserved", "kept", "can_keep", "cache")
WORKSPACE = np.dtype([(name, np.int64) for name in _WORKSPACE_MEMBERS], align=True)
CACHE_SIZE = 96 << 10
NO_PARAMETERS = np.dtype([("unused", np.uint8)])


class Image(NamedTuple):
    """One sample's bytes in C order. A sample that is not three-dimensional counts as one row of one channel."""

    data: Span
    height: int
    width: int
    channels: int


class SampleKernel(Native):
    """A compiled function of one sample, with the dtype of the parameters that it takes for each."""

    parameters: np.dtype


@inline
def sample_at(place: np.record, slot: int, workspace: np.record) -> Image:
    address = place.address + (slot * place.stride if place.stride else workspace.address)
    return Image(span_at(address, np.uint8, place.size), place.height, place.width, place.channels)


@inline
def keep(workspace: np.record, size: int, scratch: Span) -> tuple[Span, bool, Span]:
    """Take `size` bytes off the end of the scratch space, in place of what was kept there.

    Returns them, whether an earlier step kept as many, and the rest, whose length is negative if it was too short.
    """
    end = workspace.address + workspace.size
    start = end - size & -64
    was_kept, workspace.kept = workspace.kept == end - start, end - start if workspace.can_keep else 0
    return span_at(start, np.uint8, size), was_kept, span_at(address_of(scratch), np.uint8, start - address_of(scratch))


def sample_kernel(parameters: np.dtype = NO_PARAMETERS) -> Callable[[Callable[..., int]], SampleKernel]:
    """Compile `kernel(source: Image, target: Image, parameters, constants: Span, scratch: Span) -> result`.

    `parameters` is this sample's record; `constants` are bytes that the whole batch shares. Source and target never
    overlap unless the stage says that it works in place. Neither is padded. The kernel must fill the whole
    target, and scratch space arrives dirty. A kernel with a sixth argument also gets the WORKSPACE, to call `keep`.
    """
    row_size = parameters.itemsize

    def decorate(function: Callable[..., int]) -> SampleKernel:
        body, count = inline(function), len(inspect.signature(function).parameters)

        def entry(step_address: int, slot: int, workspace_address: int) -> int:
            step, workspace = record_at(step_address, STEP), record_at(workspace_address, WORKSPACE)
            scratch_size = workspace.size - workspace.reserved - workspace.kept
            arguments = (
                sample_at(step.source, slot, workspace),
                sample_at(step.target, slot, workspace),
                record_at(step.parameters + slot * row_size, parameters),
                span_at(step.constants, np.uint8, step.constants_size),
                span_at(workspace.address + workspace.reserved, np.uint8, scratch_size),
                workspace,
            )
            return body(*arguments[:count])

        # The name becomes the linker's symbol, which must differ from kernel to kernel.
        entry.__module__, entry.__qualname__ = function.__module__, f"{function.__name__}_entry"
        kernel = SampleKernel(entry, function)
        kernel.parameters = parameters
        return kernel

    return decorate
