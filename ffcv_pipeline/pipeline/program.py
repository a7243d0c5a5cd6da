"""The Python side of `kernels.runner`: describing a batch's steps to workers, and handling kernels' failures."""

import math
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..kernels import runner
from ..kernels.sample import CACHE_SIZE, STEP, WORKSPACE, SampleKernel

_CACHE_LINE = 64
_FIRST_WORKSPACE = 2 << 20


class Place(NamedTuple):
    """A `kernels.sample.PLACE`."""

    address: int = 0
    stride: int = 0
    size: int = 0
    height: int = 0
    width: int = 0
    channels: int = 0

    @classmethod
    def of_sample(cls, offset: int, shape: Sequence[int], dtype: np.dtype) -> "Place":
        """One sample at an offset in each worker's own memory."""
        elements = math.prod(shape)
        return cls(offset, 0, elements * dtype.itemsize, *(shape if len(shape) == 3 else (1, elements, 1)))

    @classmethod
    def of_batch(cls, batch: np.ndarray) -> "Place":
        """The array must be contiguous, and outlive the program."""
        place = cls.of_sample(batch.ctypes.data, batch.shape[1:], batch.dtype)
        return place._replace(stride=max(place.size, 1))

    @property
    def end(self) -> int:
        return -(-(self.address + self.size) // _CACHE_LINE) * _CACHE_LINE


class Call(NamedTuple):
    """What a stage wants done to each sample of a batch.

    If the kernel gives up on a sample, `recover(slot, result)` raises, or repairs that sample's parameters and returns
    the memory that they now point to.
    """

    kernel: SampleKernel
    parameters: np.ndarray
    constants: np.ndarray | None = None
    recover: Callable[[int, int], object] | None = None


class Instruction(NamedTuple):
    """A call, with where it reads and where it writes."""

    call: Call
    source: Place
    target: Place


class Program:
    """Steps to take for each of `count` samples. `keep` holds whatever their places point into."""

    def __init__(self, steps: Sequence[Instruction], count: int, keep: object, *, timed: bool = False) -> None:
        self.steps, self.count, self._keep = steps, count, keep
        self.failure: tuple[int, BaseException] | None = None  # With the index of its step.
        self.nanoseconds = np.zeros(len(steps), np.int64)
        self._steps = np.array([self._describe(step) for step in steps], STEP)
        reserved = max((step.target.end for step in steps if not step.target.stride), default=0)
        timings = self.nanoseconds.ctypes.data if timed else 0
        self._record = np.array([(0, 1, count, self._steps.ctypes.data, len(steps), reserved, timings)], runner.PROGRAM)
        self.address: int = self._record.ctypes.data

    def _describe(self, step: Instruction) -> tuple[object, ...]:
        kernel, parameters, constants, _ = step.call
        assert parameters.dtype == kernel.parameters and len(parameters) == self.count and parameters.flags.c_contiguous
        assert constants is None or constants.flags.c_contiguous
        shared = (0, 0) if constants is None else (constants.ctypes.data, constants.nbytes)
        return kernel.address, step.source, step.target, parameters.ctypes.data, *shared

    def share_among(self, workers: int) -> None:
        self._record["holders"] = workers

    def cancel(self) -> None:
        """Workers finish the samples that they hold and take no more."""
        self._record["count"] = 0

    def run_here(self) -> None:
        Worker({self.address: self}, self.address).serve(runner.NO_PIPE, runner.NO_PIPE)


class Worker:
    """One thread's state. `programs` finds a program by its address."""

    def __init__(self, programs: Mapping[int, Program], program: int = runner.STOP) -> None:
        self._programs = programs
        self._record = np.array([(program, runner.NO_SLOT, 0, 0)], runner.WORKER)
        self._workspace, self._cache = np.zeros(1, WORKSPACE), np.zeros(CACHE_SIZE + _CACHE_LINE, np.uint8)
        self._workspace["cache"] = self._cache.ctypes.data + -self._cache.ctypes.data % _CACHE_LINE
        self._recovered: dict[int, object] = {}  # By step, for the sample in hand.
        self._grow(_FIRST_WORKSPACE)

    def serve(self, inbox: int, outbox: int) -> None:
        while runner.serve(self._record.ctypes.data, self._workspace.ctypes.data, inbox, outbox):
            self._handle_result()

    def _handle_result(self) -> None:
        address, slot, step, result = self._record[0].item()
        program = self._programs[address]
        try:
            if result < 0:
                self._grow((len(self._memory) - result) * 5 // 4)
            else:
                recover = program.steps[step].call.recover
                assert recover is not None
                self._recovered[step] = recover(slot, result)
        except BaseException as error:
            program.failure = program.failure or (step, error)
            program.cancel()

    def _grow(self, size: int) -> None:
        self._memory = np.empty(size + _CACHE_LINE, np.uint8)
        address = self._memory.ctypes.data
        self._workspace["address"], self._workspace["size"] = address + -address % _CACHE_LINE, size


class Pipe:
    """Carries addresses. Unless closed earlier, it stays open until the last thread that can use it has gone."""

    def __init__(self) -> None:
        self.read_end, self.write_end = os.pipe()
        self._closers = [weakref.finalize(self, os.close, end) for end in (self.read_end, self.write_end)]
        for closer in self._closers:
            closer.atexit = False

    def close(self) -> None:
        self.read_end = self.write_end = runner.NO_PIPE
        for closer in self._closers:
            closer()

    def send(self, address: int, times: int = 1) -> None:
        data = np.full(times, address, np.int64).tobytes()
        while data:
            data = data[os.write(self.write_end, data) :]

    def receive(self) -> list[int]:
        return np.frombuffer(os.read(self.read_end, 512 * runner.ADDRESS_SIZE), np.int64).tolist()
