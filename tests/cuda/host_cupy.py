"""A stand-in for CuPy that launches the package's own kernel, compiled for the host, on a simulated machine."""

import contextlib
import ctypes
import importlib
import subprocess
import threading
from importlib import resources
from pathlib import Path
from types import SimpleNamespace

from ffcv_pipeline import _extras

KERNEL = resources.files("ffcv_pipeline.cuda").joinpath("normalize.cu")


def use_as_cupy(monkeypatch, stand_in):
    """None means not installed. `sys.modules` is left alone, because the real CuPy imports its parts lazily."""

    def import_module(name):
        if name == "cupy" and stand_in is None:
            raise ModuleNotFoundError("No module named 'cupy'")
        return stand_in if name == "cupy" else importlib.import_module(name)

    monkeypatch.setattr(_extras, "import_module", import_module)


def compile_for_host(compiler, folder, source):
    (folder / "normalize.cu").write_text(source)
    harness = Path(__file__).with_name("host_kernel.cpp")
    options = ["-std=c++17", "-O1", "-fPIC", "-fno-strict-aliasing", "-fsanitize=alignment", "-I."]
    subprocess.run([compiler, *options, "-c", harness, "-o", "kernel.o"], cwd=folder, check=True)
    subprocess.run([compiler, "-shared", "kernel.o", "-o", "kernel.so"], cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "kernel.so"))


def host_cupy(machine, library):
    """Like CuPy, it has a current stream of its own, and works on the thread's current GPU."""
    current = threading.local()

    @contextlib.contextmanager
    def from_external(stream):
        version, handle = stream.__cuda_stream__()
        assert version == 0
        current.stream = machine.streams[handle]
        try:
            yield
        finally:
            del current.stream

    def raw_kernel(source, name):
        assert source == KERNEL.read_text() and hasattr(library, name)
        return launch

    def launch(grid, block, arguments):
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31 and 0 < threads <= 1024 and all(type(argument) is int for argument in arguments)
        stream = getattr(current, "stream", machine.default_streams[machine.thread.device])
        machine.contexts.add(machine.thread.device)
        assert stream.device.index == machine.thread.device, "the stream belongs to another GPU"

        def run():
            faults = library.launch(blocks, threads, (ctypes.c_longlong * len(arguments))(*arguments), len(arguments))
            assert faults == 0, "wrong number of arguments" if faults < 0 else "misaligned address"

        machine.launches.append(stream)
        stream.enqueue(run)

    return SimpleNamespace(
        RawKernel=raw_kernel, cuda=SimpleNamespace(Stream=SimpleNamespace(from_external=from_external))
    )
