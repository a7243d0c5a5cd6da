"""Reading many runs of a file in one call, since each return to Python may wait milliseconds for the GIL."""

import numpy as np

from .._jit import native, span_at
from .._jit.system import fetch_add, pread, will_need

_ADVICE_SIZE = 128 << 10  # Linux cuts a longer request down to the device's read-ahead size, which can be this small.
_ADVISED_AHEAD = 32 << 20  # Keeps the device's queue full while one thread copies.


@native
def read_runs(descriptor: int, starts_address: int, ends_address: int, count: int, target: int, stop: int) -> int:
    """Read runs end to end into `target`; with a target of 0, only have the system cache them.

    Gives up once the int64 at `stop` is set. Returns how many runs it completed.
    """
    starts, ends = span_at(starts_address, np.int64, count), span_at(ends_address, np.int64, count)
    stopped = span_at(stop, np.int64, 1)
    advised_run, advised_to, lead = 0, 0, 0
    for run in range(count):
        at = starts[run]
        while at < ends[run]:
            if fetch_add(stopped, 0, 0):
                return run
            while advised_run < count and lead < _ADVISED_AHEAD:
                advised_to = max(advised_to, starts[advised_run])
                size = min(ends[advised_run] - advised_to, _ADVICE_SIZE)
                if size > 0:
                    will_need(descriptor, advised_to, size)
                advised_to, lead = advised_to + size, lead + size
                advised_run += advised_to == ends[advised_run]
            size = min(ends[run] - at, 8 * _ADVICE_SIZE)
            if target:
                size = pread(descriptor, target, size, at)
                if size <= 0:
                    return run
                target += size
            at, lead = at + size, lead - size
    return count
