"""Replaying micro-batches' passes as CUDA graphs, so that the GPU does not wait for Python to launch each kernel."""

import gc
import pickle
import random
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..messages import first_line
from .gradients import Accumulator

Effect = dict[str, Tensor]  # What one pass changes, by name.

_TRIAL_SCALE = 256.0  # The loss scale starts so high that gradients overflow, and those would compare nothing.
_TOLERANCE = 0.01
_MAX_NOISE = 0.05


class Graphs:
    """Does what an accumulator does, with a graph for each shape of micro-batch at the current resolution.

    After a capture that fails, or whose replay differs from the plain pass, `problem` says so and the accumulator
    itself does the work. No ranks are involved, since each may meet its shapes at another time.
    """

    def __init__(self, accumulator: Accumulator) -> None:
        self.problem: str | None = None
        self._accumulator = accumulator
        self._inputs: dict[Any, tuple[Tensor, Tensor]] = {}  # The tensors that each graph reads, by their shapes.
        self._graphs: dict[Any, torch.cuda.CUDAGraph] = {}

    def __call__(self, images: Tensor, labels: Tensor) -> None:
        key = images.shape, labels.shape
        if key not in self._graphs and not self.problem:
            self._inputs = {old: kept for old, kept in self._inputs.items() if old[0][1:] == images.shape[1:]}
            self._inputs[key] = images.clone(), labels.clone()
            self._try_to_capture()
        if self.problem:
            self._accumulator(images, labels)
            return
        for kept, given in zip(self._inputs[key], (images, labels), strict=True):
            kept.copy_(given)
        self._graphs[key].replay()

    def release(self) -> bool:
        """Give the graphs' memory back until the next micro-batch, and say whether there were any."""
        if not self._graphs:
            return False
        torch.cuda.synchronize()  # A replay may still be running.
        self._graphs.clear()
        torch.cuda.empty_cache()
        return True

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        """Graphs share memory only if they were captured on one stream."""
        return torch.cuda.Stream()

    def _try_to_capture(self) -> None:
        self.release()
        try:
            self._capture_all()
        except Exception as error:  # A model can fail in any way. If it also fails without a graph, that is raised.
            if is_out_of_gpu_memory(error):
                self.problem = "the GPU ran out of memory, which a lower training.batch_size would cure"
            else:  # Ending a spoilt capture raises too, and says only that there was a previous error.
                self.problem = ", and then ".join(dict.fromkeys(map(first_line, reversed(_chain(error)))))
        if self.problem:
            self._inputs.clear()
            self.release()

    def _capture_all(self) -> None:
        """All shapes are captured afresh, so that no plain pass needs its memory while a graph holds as much again."""
        gc.collect()  # Collecting some older graph in the middle of a capture would spoil it.
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        largest_first = sorted(self._inputs, reverse=True)  # The smaller ones then fit into its memory.
        passes = {key: partial(self._accumulator, *self._inputs[key]) for key in largest_first}
        try:
            # Leaving this also puts the caller's stream back, which torch's capture does not do when it fails.
            with torch.cuda.stream(self._stream):
                # cuDNN tunes and CuPy compiles in these. Neither may do so during a capture.
                checked = {key: partial(_without_cpu_draws, self._accumulator.network, passes[key]) for key in passes}
                plain = {key: [effect(self._accumulator, run) for _ in range(2)] for key, run in checked.items()}
                pool = torch.cuda.graph_pool_handle()
                for key, run in passes.items():
                    self._graphs[key] = _capture(run, pool, self._stream)
                    check_replay(effect(self._accumulator, self._graphs[key].replay), *plain.pop(key))
        finally:
            torch.cuda.synchronize()
        torch.cuda.empty_cache()


def _capture(run: Callable[[], None], pool: Any, stream: torch.cuda.Stream) -> torch.cuda.CUDAGraph:
    """Nothing that a pass allocates outlives it, so graphs that share a pool can be replayed in any order."""
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):  # The loader uses CUDA too.
            run()
    except Exception:
        _stop_allocating(pool, stream.device.index)
        _reset_generator(stream)
        raise
    return graph


def _stop_allocating(pool: Any, gpu: int) -> None:
    """Older versions of torch believe that a failed capture goes on, and then free none of the loader's batches."""
    with suppress(RuntimeError):  # Torch has stopped by itself.
        torch._C._cuda_endAllocateToPool(gpu, pool)  # noqa: SLF001
        torch._C._cuda_releasePool(gpu, pool)  # noqa: SLF001


def _reset_generator(stream: torch.cuda.Stream) -> None:
    """In torch 2.10 and 2.11 a failed capture leaves the generator marked as capturing, until another one ends."""
    with (
        suppress(RuntimeError),
        torch.cuda.graph(torch.cuda.CUDAGraph(), None, stream, capture_error_mode="thread_local"),
    ):
        torch.zeros(1, device=stream.device)


def _chain(error: BaseException | None) -> list[BaseException]:
    """The error, what led to it, and so on."""
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def is_out_of_gpu_memory(error: BaseException) -> bool:
    """Also if the loader has wrapped the error, or if it was CUDA's own libraries that found no memory."""
    return any(
        isinstance(cause, torch.cuda.OutOfMemoryError)
        or re.search("CUDA error: out of memory|_ALLOC_FAILED", str(cause))
        for cause in _chain(error)
    )


def _cpu_random_states(model: nn.Module) -> dict[str, bytes]:
    """Of the global generators, and of those that the model's modules hold."""
    states = {
        "torch's CPU generator": torch.get_rng_state().numpy().tobytes(),
        "Python's generator": pickle.dumps(random.getstate()),
        "NumPy's generator": pickle.dumps(np.random.get_state()),
    }
    for module in model.modules():
        for name, value in vars(module).items():
            if isinstance(value, torch.Generator) and value.device.type == "cpu":
                states[f"{type(module).__name__}.{name}"] = value.get_state().numpy().tobytes()
            elif type(value) in (random.Random, np.random.Generator, np.random.RandomState):
                states[f"{type(module).__name__}.{name}"] = pickle.dumps(value)
    return states


def _without_cpu_draws(model: nn.Module, run: Callable[[], None]) -> None:
    before = _cpu_random_states(model)
    run()
    for name, state in _cpu_random_states(model).items():
        if state != before.get(name):
            raise RuntimeError(f"the model draws from {name}, and a graph would repeat its first draw at every step")


def effect(accumulator: Accumulator, run: Callable[[], None]) -> Effect:
    """What a pass would change. The step in progress, the model's buffers and the random state stay as they are."""

    def buffers() -> Tensor:
        values = [buffer.flatten().float() for buffer in accumulator.network.buffers() if buffer.is_floating_point()]
        return torch.cat(values or [accumulator.sums[:0]])

    with _restored([accumulator.sums, accumulator.scale, *accumulator.network.buffers()]):
        before = buffers()
        accumulator.sums.zero_()
        accumulator.scale.clamp_(max=_TRIAL_SCALE)
        run()
        sums = accumulator.sums.clone()
        return {"loss": sums[-1:], "gradient": sums[:-1], "statistics": buffers() - before}


@contextmanager
def _restored(tensors: list[Tensor]) -> Iterator[None]:
    saved, device = [tensor.clone() for tensor in tensors], tensors[0].device
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            yield
    finally:
        for tensor, value in zip(tensors, saved, strict=True):
            tensor.copy_(value)


def check_replay(replayed: Effect, plain: Effect, plain_again: Effect) -> None:
    """Some of cuDNN's kernels add in no fixed order, so two plain passes show how much difference is only noise."""
    for name, expected in plain_again.items():
        noise = min(_difference(plain[name], expected), _MAX_NOISE)
        if not _difference(replayed[name], expected) <= _TOLERANCE + 4 * noise:
            raise ArithmeticError(f"its replay does not give the same {name} as a pass without it")


def _difference(found: Tensor, expected: Tensor) -> float:
    """Relative to `expected`, over the values that are finite. A bad batch must be bad in both."""
    if found.isfinite().all() != expected.isfinite().all():
        return float("inf")
    found, expected = (values.nan_to_num(0, 0, 0) for values in (found, expected))
    return float((found - expected).norm() / expected.norm().clamp(min=torch.finfo(expected.dtype).tiny))
