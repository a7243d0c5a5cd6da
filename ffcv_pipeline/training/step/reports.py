"""Reading the results of queued steps: their loss, their duration, and any rank's request to stop.

Reading a step's result at once would leave the GPU idle while Python prepares the next step. So results are read a
fixed number of steps late, and since that number is the same on all ranks, they all act on a result at the same step.
"""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..distributed import collectives
from ..distributed.ranks import Ranks

REPORT_DELAY = {"cuda": 2, "cpu": 0}  # A CPU has finished a step by the time that it returns.
_MAX_QUEUED_BATCHES = 4  # Each holds GPU memory until its turn, and a step may have dozens.


class StepReport(NamedTuple):
    """Apart from `seconds`, it is the same on all ranks."""

    step: int  # Steps done in the epoch, with this one.
    rate: float
    loss: float
    seconds: float  # Since the report before it.
    wait_seconds: float  # The slowest rank's wait for batches, as far as it was known and not yet reported.
    signal_number: int  # What some rank was asked to stop by, or 0.


class _Timestamp:
    """The moment at which the device has done all that was queued before now."""

    def __init__(self, device: torch.device) -> None:
        self.time = time.perf_counter()
        self.event: Any = None
        if device.type == "cuda":
            self.event = torch.cuda.current_stream(device).record_event(torch.cuda.Event(enable_timing=True))

    def wait(self) -> None:
        if self.event is not None:
            self.event.synchronize()

    def seconds_since(self, earlier: "_Timestamp") -> float:
        return self.time - earlier.time if self.event is None else earlier.event.elapsed_time(self.event) / 1000


class _Queued(NamedTuple):
    step: int
    rate: float
    values: Tensor  # On the host, and filled in once `done` is reached.
    done: _Timestamp
    waits: list[tuple[_Timestamp, _Timestamp]]


class Reports:
    """The steps of one epoch that have been queued and not yet read. All ranks call the same methods in turn."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._queue: deque[_Queued] = deque()
        self._waits: list[tuple[_Timestamp, _Timestamp]] = []  # Of the step that is being queued.
        self._arrivals: deque[_Timestamp] = deque()
        self._unreported_wait = 0.0
        self.restart_clock()

    def restart_clock(self) -> None:
        self._read_at = time.perf_counter()

    def take(self, batches: Iterator[Any], count: int, *, is_timed: bool) -> Iterator[Any]:
        """A step's batches. The wait for each is on the device's clock, so it is 0 while that has other work."""
        for _ in range(count):
            if len(self._arrivals) == _MAX_QUEUED_BATCHES:
                self._arrivals.popleft().wait()
            asked = _Timestamp(self._ranks.device)
            batch = next(batches)
            self._arrivals.append(_Timestamp(self._ranks.device))
            if is_timed:
                self._waits.append((asked, self._arrivals[-1]))
            yield batch

    def add(self, step: int, rate: float, loss: Tensor, signal_number: int) -> list[StepReport]:
        """Note a step that has just been queued, and return the report that is now due, if there is one."""
        # The rank that waits longest holds up the rest, and a signal to any rank stops them all.
        # Filling takes its number as a kernel's argument, whereas copying one to a GPU would wait for it.
        requests = torch.stack([loss.new_full((), self._unreported_wait), loss.new_full((), signal_number)])
        collectives.all_reduce_max(requests, self._ranks)
        values = torch.cat([loss[None], requests]).to("cpu", non_blocking=True)
        self._queue.append(_Queued(step, rate, values, _Timestamp(self._ranks.device), self._waits))
        self._waits, self._unreported_wait = [], 0.0
        return [self._read()] if len(self._queue) > REPORT_DELAY[self._ranks.device.type] else []

    def flush(self) -> tuple[list[StepReport], float]:
        """Wait for the device. Returns the pending reports, and the seconds of waiting that are in none of them."""
        reports = [self._read() for _ in range(len(self._queue))]
        wait, self._unreported_wait = self._ranks.gather(self._unreported_wait).max().item(), 0.0
        return reports, wait

    def _read(self) -> StepReport:
        queued = self._queue.popleft()
        queued.done.wait()
        loss, wait, signal_number = queued.values.tolist()
        self._unreported_wait += sum(arrived.seconds_since(asked) for asked, arrived in queued.waits)
        before, self._read_at = self._read_at, time.perf_counter()
        return StepReport(queued.step, queued.rate, loss, self._read_at - before, wait, int(signal_number))
