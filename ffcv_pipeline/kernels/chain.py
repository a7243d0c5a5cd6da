"""The kernel that takes each sample through its own list of other kernels."""

import numpy as np

from .._jit import Span, address_of, carve, clear, copy, record_at
from .._jit.system import call
from .sample import DONE, STEP, WORKSPACE, Image, sample_kernel

# The constants are LINK records, of which a sample takes `count` from `first`. `room` is the size of its largest
# intermediate result. The kernel writes to `failed` which of its links gave up.
CHAIN = np.dtype([(name, np.int64) for name in ("first", "count", "room", "failed")], align=True)
# The kernel fills in the addresses of the step's source and target. `slot` is the sample's number for that step.
LINK = np.dtype([("step", STEP), ("slot", np.int64)], align=True)
_LINK_SIZE, _WORKSPACE_SIZE = LINK.itemsize, WORKSPACE.itemsize


@sample_kernel(CHAIN)
def run_chain(source: Image, target: Image, chain: np.record, links: Span, scratch: Span, outer: np.record) -> int:
    """If source and target are one image, the caller guarantees that every link works in place."""
    record, space = carve(scratch, np.uint8, _WORKSPACE_SIZE)
    even, space = carve(space, np.uint8, chain.room)
    odd, space = carve(space, np.uint8, chain.room)
    if len(space) < 0:
        return len(space)
    clear(record, _WORKSPACE_SIZE)
    workspace = record_at(address_of(record), WORKSPACE)
    workspace.address, workspace.size, workspace.cache = address_of(space), len(space), outer.cache

    pixels, result_at = address_of(source.data), address_of(target.data)
    is_in_place = pixels == result_at and len(source.data) > 0  # A decoder's empty source may lie anywhere.
    if chain.count == 0 and not is_in_place:
        copy(target.data, source.data, len(target.data))
    for index in range(chain.count):
        link_at = address_of(links + (chain.first + index) * _LINK_SIZE)
        link = record_at(link_at, LINK)
        to = result_at if is_in_place or index == chain.count - 1 else address_of(odd if index & 1 else even)
        # With a stride of 0, a place counts from the workspace.
        link.step.source.address, link.step.target.address = pixels - workspace.address, to - workspace.address
        result = call(link.step.kernel, link_at, link.slot, address_of(record))
        if result != DONE:
            chain.failed = index
            return result
        pixels = to
    return DONE
