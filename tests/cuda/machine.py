"""Simulated GPUs: streams that run nothing until they must, contexts, and allocators that follow torch's rules.

The rules are those of torch's CUDACachingAllocator.cpp, CachingHostAllocator.h and CUDAFunctions.cpp for CUDA 12 on.
"""

import threading
import time
import weakref
from dataclasses import dataclass, field

import numpy as np
import torch

POISON = 0x5A
ALIGNMENT = 512


class Stream:
    def __init__(self, machine, index):
        self.machine, self.device = machine, torch.device("cuda", index)
        self.queue, self.done = [], 0
        with machine.lock:
            self.cuda_stream = len(machine.streams)
            machine.streams.append(self)

    def enqueue(self, work):
        with self.machine.lock:
            self.machine.contexts.add(self.device.index)
            self.queue.append(work)

    def run(self, until=None):
        """Runs this stream, and of the others only what it waits for."""
        with self.machine.lock, torch._C.DisableTorchFunction(), torch.no_grad():
            while self.done < (len(self.queue) if until is None else until):
                work, self.queue[self.done] = self.queue[self.done], None
                self.done += 1
                work()

    def record_event(self, event=None):
        event = event or Event(self.machine)
        event.record(self)
        return event

    def wait_event(self, event):
        stream, position = event.stream, event.position
        self.enqueue(lambda: stream.run(position))

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())

    def synchronize(self):
        self.machine.host_waits("for a stream")
        self.run()


class Event:
    def __init__(self, machine, enable_timing=False):
        self.machine, self.is_timed, self.time = machine, enable_timing, None

    def record(self, stream=None):
        with self.machine.lock:
            self.stream = stream or self.machine.current_stream()
            self.stream.enqueue(lambda: setattr(self, "time", time.perf_counter()))
            self.position = len(self.stream.queue)

    def synchronize(self):
        self.machine.host_waits("for an event")
        self.stream.run(self.position)

    def elapsed_time(self, end):
        assert self.is_timed and end.is_timed and self.time and end.time, "both events must be timed and complete"
        return (end.time - self.time) * 1000


@dataclass(eq=False)
class Block:
    """`pool` is the stream that it was allocated on, or None for pinned memory."""

    memory: np.ndarray
    pool: Stream | None
    users: set = field(default_factory=set)  # The streams that the allocator has been told of.
    busy_until: dict | None = None  # Once freed, the position that each of them must reach.
    storage: int = 0  # Of the pinned tensor that owns it.

    @property
    def address(self):
        return self.memory.ctypes.data

    def free(self):
        self.busy_until = {stream: len(stream.queue) for stream in self.users if stream is not self.pool}

    def is_reusable(self):
        return self.busy_until is not None and all(s.done >= until for s, until in self.busy_until.items())


class Lease:
    """The block is freed when the last tensor that holds this has gone, on whichever thread that happens."""

    def __init__(self, block):
        self.block = block
        weakref.finalize(self, block.free)


@dataclass
class Upload:
    address: int
    shape: tuple
    dtype: torch.dtype
    stream: Stream
    is_pinned: bool


class _ThreadState(threading.local):
    def __init__(self):
        self.device, self.streams = 0, {}


class Machine:
    def __init__(self, gpus):
        self.gpus, self.lock, self.thread = gpus, threading.Condition(), _ThreadState()
        self.streams, self.contexts, self.pools = [], set(), {}
        self.default_streams = [Stream(self, index) for index in range(gpus)]
        self.uploads, self.host_copies, self.launches = [], [], []
        self.reused = {"pinned": 0, "device": 0}
        self.forbids_waiting = False

    def index(self, device):
        index = device if device is None or isinstance(device, int) else torch.device(device).index
        assert index is None or index < self.gpus, "invalid device ordinal"
        return self.thread.device if index is None else index

    def set_device(self, device, makes_context=True):
        previous, self.thread.device = self.thread.device, self.index(device)
        if makes_context:
            self.contexts.add(self.thread.device)
        return previous

    def current_stream(self, device=None):
        index = self.index(device)
        return self.thread.streams.get(index, self.default_streams[index])

    def new_stream(self, device=None):
        self.contexts.add(self.index(device))
        return Stream(self, self.index(device))

    def set_stream(self, stream):
        if stream.device.index != self.thread.device:
            self.set_device(stream.device)
        self.thread.streams[stream.device.index] = stream

    def host_waits(self, reason):
        if self.forbids_waiting:
            raise RuntimeError(f"called a synchronizing CUDA operation: the host waits {reason}")

    def run_all(self, but=None):
        for stream in reversed(self.streams):
            if stream is not but:
                stream.run()

    def synchronize(self, device=None):
        self.host_waits("for the device")
        self.contexts.add(self.index(device))
        self.run_all()

    def allocate(self, size, pool):
        """A freed block comes back at once, unless a stream that the allocator knows of has yet to pass the free."""
        size = (size // ALIGNMENT + 1) * ALIGNMENT
        with self.lock:
            self.contexts.add(pool.device.index if pool else self.thread.device)
            blocks = self.pools.setdefault((pool, size), [])
            if block := next((block for block in blocks if block.is_reusable()), None):
                block.users, block.busy_until = set(), None
                self.reused["device" if pool else "pinned"] += 1
            else:
                memory = np.full(size + ALIGNMENT, POISON, np.uint8)
                blocks.append(block := Block(memory[-memory.ctypes.data % ALIGNMENT :][:size], pool))
            return block

    def pinned_block(self, address):
        with self.lock:
            blocks = [block for (pool, _), blocks in self.pools.items() if pool is None for block in blocks]
        return next((block for block in blocks if 0 <= address - block.address < len(block.memory)), None)

    def note(self, upload):
        with self.lock:
            self.uploads.append(upload)
            self.lock.notify_all()
