"""Taking one batch through a plan."""

import contextlib
import copy
import math
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..cuda import Transfers
from ..errors import PipelineError
from ..format import Tables
from ..pipeline import AllocationQuery
from ..pipeline._context import Context
from ..pipeline._draws import Draws
from ..pipeline._program import Place, Program, Step
from ..storage import Region, Store
from ._buffers import Buffers
from ._graph import Stage
from ._plan import Node, Plan, blame
from ._schedule import Batch

# Told of each stretch of work: the node, its seconds, and the samples that it finished.
Timer = Callable[[Node, float, int], None]


@dataclass
class Setting:
    """What all batches of an epoch share."""

    plan: Plan
    tables: Tables
    store: Store
    buffers: Buffers
    streams: dict[torch.device, Any]
    key: int
    batch_size: int
    workers: int
    verify: bool
    timer: Timer | None = None


class Job:
    """`turns` yields each program that the workers must finish before it may go on.

    Its first turn runs no user code and waits for nothing, so the caller's thread takes it. The batch thread takes
    the rest, and `collect` is the caller's again. That leaves the workers with no Python to run.
    """

    def __init__(self, setting: Setting, batch: Batch, region: Region | None) -> None:
        self.batch, self._setting, self._region = batch, setting, region
        self._transfers = Transfers(setting.streams)
        self._results: dict[Node, Any] = {}
        self._shared: dict[int, Any] = {}

    def turns(self, run: Callable[[Program], None]) -> Generator[Program | None, None, None]:
        """`run` runs a program to its end, for a user's stage that calls a built-in one."""
        self._run, setting = run, self._setting
        first = setting.plan.phases[0].kernels
        if setting.verify or not first or any(node.kernel and node.kernel._calls_user_code() for node in first):
            yield None
        if setting.verify:
            self._verify()
        for phase in setting.plan.phases:
            if phase.kernels:
                program = self._bind(phase.kernels)
                yield program
                self._account_for(program, phase.kernels)
                del program
            for node in phase.batch_stages:
                self._transfers.use_side_stream(node.gpu)
                with setting.plan.user_lock, self._working_on(node):
                    self._results[node] = self._run_stage(node)
        self._transfers.finish()
        needed = {*setting.plan.outputs, *(node.parent for node in setting.plan.views)}
        self._results = {node: result for node, result in self._results.items() if node in needed}
        self._region = None
        self._shared.clear()

    def collect(self) -> list[Any]:
        for node in self._setting.plan.views:
            with self._working_on(node):
                self._results[node] = self._run_stage(node)
        outputs = [self._results[node] for node in self._setting.plan.outputs]
        self._results.clear()
        self._transfers.hand_over(outputs)
        return outputs

    def _verify(self) -> None:
        region, ids = self._region, self.batch.ids
        if region is not None:
            runs = np.searchsorted(region.starts, self._setting.store.extents[0][ids], "right") - 1
            for sample, start in zip(ids.tolist(), (region.starts[runs] - region.offsets[runs]).tolist(), strict=True):
                self._setting.tables.check_sample(sample, region.data, start)

    @contextlib.contextmanager
    def _working_on(self, node: Node) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        except StopIteration:  # As it is, it would pass for the end of the epoch.
            raise RuntimeError(f"StopIteration was raised in {node.stage}")  # noqa: B904  contextlib unwraps a cause.
        except (Exception, SystemExit) as error:
            blame(error, node.stage)
            raise
        if timer := self._setting.timer:
            timer(node, time.perf_counter() - started, 0 if node.kernel else len(self.batch.ids))

    def _context(self, stage: Stage) -> Context:
        draws = Draws(self._setting.key, (stage.output, stage.number), self.batch.positions)
        return Context(self.batch.ids, draws, self._region, self._setting.tables, self._transfers, self._run)

    def _bind(self, nodes: list[Node]) -> Program:
        places: dict[Node, Place] = {}
        steps, arrays, reserved = [], [], 0
        for node in nodes:
            assert node.kernel is not None
            with self._working_on(node):
                batch = None if node.parent is None or node.parent in places else self._checked_input(node)
                source = places.get(node.parent, Place()) if batch is None else Place.of_batch(batch)  # type: ignore[arg-type]
                if node not in places:
                    last = node.sharing_memory[-1]
                    if last.batch_readers:
                        self._results[last] = self._allocate(last, AllocationQuery(last.after.shape, last.after.dtype))
                        target = Place.of_batch(self._results[last])
                    else:
                        target = Place.of_sample(reserved, last.after.shape, np.dtype(last.after.dtype))
                        reserved = target.end
                    places |= dict.fromkeys(node.sharing_memory, target)
                call = node.kernel._call(self._context(node.stage), batch)
                if node.mirror and node.mirror.kernel:
                    node.mirror.kernel._draw(call.parameters, self._context(node.mirror.stage))
                steps.append(Step(call, source, places[node]))
                arrays += [batch, self._results.get(node)]
        return Program(steps, len(self.batch.ids), (arrays, self._region), timed=self._setting.timer is not None)

    def _account_for(self, program: Program, nodes: list[Node]) -> None:
        if program.failure:
            step, error = program.failure
            raise blame(error, nodes[step].stage)
        if timer := self._setting.timer:
            for node, nanoseconds in zip(nodes, program.nanoseconds.tolist(), strict=True):
                timer(node, nanoseconds / 1e9, program.count)

    def _checked_input(self, node: Node) -> np.ndarray:
        """Kernels trust the declared shape, so a user's stage is held to it."""
        assert node.parent is not None
        batch = np.ascontiguousarray(self._results[node.parent])
        shape, dtype = (len(self.batch.ids), *node.before.shape), np.dtype(node.before.dtype)
        if batch.shape != shape or batch.dtype != dtype:
            raise PipelineError(
                f"{node.parent.stage.name} declared {dtype} of shape {shape}, but returned {batch.dtype} of shape "
                f"{batch.shape}. Make its declare_state_and_memory agree with its function"
            )
        return batch

    def _run_stage(self, node: Node) -> Any:
        batch = self._results[node.parent] if node.parent else self.batch.ids.copy()
        if node.copies_input:
            batch = batch.clone() if isinstance(batch, torch.Tensor) else copy.deepcopy(batch)
        context, workers = self._context(node.stage), self._setting.workers
        if node.builtin:
            return node.builtin._apply(batch, context)
        assert node.code is not None
        context.declarations = node.declarations
        identity = id(node.stage.operation)
        if node.shared and identity not in self._shared:
            self._shared[identity] = self._allocate(node, node.shared, "shared")
            node.code.fill_shared(self._shared[identity], context, workers)
        if isinstance(node.memory, tuple | list):
            memory: Any = tuple(self._allocate(node, query, part) for part, query in enumerate(node.memory))
        else:
            memory = self._allocate(node, node.memory)
        return node.code.run(batch, memory, self._shared.get(identity), node.after, context, workers)

    def _allocate(self, node: Node, query: AllocationQuery | None, part: object = 0) -> Any:
        if query is None:
            return None
        sample_shape = tuple(np.ravel(query.shape).astype(int).tolist())
        shape, is_torch = (len(self.batch.ids), *sample_shape), isinstance(query.dtype, torch.dtype)
        if is_torch and query.device is not None and torch.device(query.device).type != "cpu":
            return torch.empty(shape, dtype=query.dtype, device=query.device)
        sample_size = math.prod(sample_shape) * (query.dtype if is_torch else np.dtype(query.dtype)).itemsize
        size = sample_size * self._setting.batch_size  # Always a whole batch, so that any block can be reused.
        if node.pinned_for and size:
            memory = self._transfers.pinned_bytes(size, node.pinned_for).numpy()
        else:
            memory = self._setting.buffers.take((node.stage, part), size)
        memory = memory[: sample_size * shape[0]]
        return (torch.from_numpy(memory) if is_torch else memory).view(query.dtype).reshape(shape)
