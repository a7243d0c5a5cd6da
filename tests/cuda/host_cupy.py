"""A stand-in for CuPy that launches the package's own kernels, compiled for the host, on a simulated machine."""

import contextlib
import functools
import importlib
import threading
from types import SimpleNamespace

from ffcv_pipeline._utils import extras
from tests.cuda.host import compile_for_host, launch_on_host


def use_as_cupy(monkeypatch, stand_in):
    """None means not installed. `sys.modules` is left alone, because the real CuPy imports its parts lazily."""

    def import_module(name):
        if name == "cupy" and stand_in is None:
            raise ModuleNotFoundError("No module named 'cupy'")
        return stand_in if name == "cupy" else importlib.import_module(name)

    monkeypatch.setattr(extras, "import_module", import_module)


class HostCupy:
    """Like CuPy, it has a current stream of its own, and works on the thread's current GPU.

    `fault` is a piece of the kernels' source and what to put in its place.
    """

    def __init__(self, machine, fault=None):
        self.machine, self.fault, self.current = machine, fault, threading.local()
        self.cuda = SimpleNamespace(Stream=SimpleNamespace(from_external=self.from_external))

    @contextlib.contextmanager
    def from_external(self, stream):
        version, handle = stream.__cuda_stream__()
        assert version == 0
        self.current.stream = self.machine.streams[handle]
        try:
            yield
        finally:
            del self.current.stream

    def RawKernel(self, source, name, options):
        return functools.partial(self.launch, compile_for_host(source, options, self.fault), name)

    def launch(self, library, name, grid, block, arguments, shared_mem):
        machine, (threads,) = self.machine, block
        stream = getattr(self.current, "stream", machine.default_streams[machine.thread.device])
        machine.contexts.add(machine.thread.device)
        assert stream.device.index == machine.thread.device, "the stream belongs to another GPU"
        machine.launches.append(stream)
        stream.enqueue(functools.partial(launch_on_host, library, name, grid, threads, arguments, shared_mem))
