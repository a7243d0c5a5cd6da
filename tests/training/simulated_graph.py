"""CUDA graphs on the CPU. A capture records operations and has no effect, and a replay runs none of the model's Python.

The CPU's generator stands for no device's here, so models with dropout need a real GPU.
"""

import contextlib
import dataclasses
import types
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ffcv_pipeline.training.step import graphs, methods, training_step


class Graph:
    def __init__(self):
        self.operations = []

    @torch.no_grad()
    def replay(self):
        for function, arguments, keywords, recorded in self.operations:
            for old, new in zip(tree_leaves(recorded), tree_leaves(function(*arguments, **keywords)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


class Recording(TorchDispatchMode):
    def __init__(self, graph):
        super().__init__()
        self.graph = graph

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if torch.Tag.data_dependent_output in function.tags:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        result = function(*arguments, **keywords or {})
        if not function.is_view and "empty" not in str(function):
            self.graph.operations.append((function, arguments, keywords or {}, result))
        return result


class Simulation:
    """Makes a step on the CPU use graphs wherever it would on a GPU. A failed capture ends as in torch 2.10."""

    def __init__(self, monkeypatch):
        self.captures, self.generator_is_capturing, self.live, self._accumulator = 0, False, weakref.WeakSet(), None
        make, choose = graphs.Graphs.__init__, methods.choose_method

        def remember_accumulator(made, accumulator):
            self._accumulator = accumulator
            make(made, accumulator)

        def choose_as_on_a_gpu(model, settings, ranks):
            return dataclasses.replace(
                choose(model, settings, ranks), why_no_graph=methods._why_no_graph(model, settings)
            )

        monkeypatch.setattr(graphs.Graphs, "__init__", remember_accumulator)
        monkeypatch.setattr(graphs.Graphs, "_stream", types.SimpleNamespace(device=torch.device("cpu")))
        monkeypatch.setattr(graphs, "_stop_allocating", lambda pool, gpu: None)
        monkeypatch.setattr(graphs.gc, "collect", lambda: 0)  # It takes longer than these tests do.
        monkeypatch.setattr(training_step, "choose_method", choose_as_on_a_gpu)
        stand_ins = {"CUDAGraph": Graph, "graph": self._capture, "graph_pool_handle": tuple}
        stand_ins |= {"synchronize": tuple, "empty_cache": tuple, "stream": contextlib.nullcontext}
        for name, stand_in in stand_ins.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)

    @contextlib.contextmanager
    def _capture(self, graph, pool, stream, capture_error_mode):
        state = [self._accumulator.sums, *self._accumulator.network.buffers()]
        saved = [tensor.clone() for tensor in state]
        self.captures, self.generator_is_capturing = self.captures + 1, True
        try:
            with Recording(graph):
                yield
        except Exception:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")  # noqa: B904
        finally:
            for tensor, value in zip(state, saved, strict=True):
                tensor.data.copy_(value)
        self.generator_is_capturing = False
        self.live.add(graph)
