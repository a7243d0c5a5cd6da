"""Taking one batch through a plan."""

import contextlib
import copy
import math
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch

from ..._utils.machine import translate_resource_errors
from ...cuda import Transfers
from ...errors import PipelineError
from ...pipeline import AllocationQuery, Draws
from ...pipeline.context import Context, Host
from ...pipeline.draws import hash_key
from ...pipeline.program import Call, Instruction, Place, Program
from ...storage.region import BadSample, EncodedBatch
from ..plan import Node, Plan, Timer, name_stage
from ..schedule import Batch
from ..spec import LoaderSpec
from .resources import Resources

_MOST_REPLACEMENTS = 100  # For one place in a batch. After that many, nearly all samples must be bad.
_BUCKET_CANDIDATES = 4096  # Among which a bad sample's replacement is sought in its bucket.


@dataclass(frozen=True)
class Epoch:
    """What all batches of an epoch share. Every draw is keyed by `key`."""

    spec: LoaderSpec
    plan: Plan
    resources: Resources
    streams: dict[torch.device, Any]
    key: int
    timer: Timer | None


class Runner(Protocol):
    """The epoch's threads, as a step on the batch thread sees them."""

    def run(self, program: Program) -> None: ...


class Job:
    """`run` yields each program that the workers must finish before it may go on.

    Up to its first yield it runs no user code and waits for nothing, so the caller's thread does that. The batch thread
    does the rest, and `collect` is the caller's again. That leaves the workers with no Python to run.
    """

    def __init__(self, epoch: Epoch, batch: Batch, encoded: EncodedBatch | None) -> None:
        self._epoch_plan = epoch.plan
        self._begin(epoch, batch, encoded)
        self._transfers = Transfers(epoch.streams)
        self.late_checks: list[Callable[[], None]] = []  # See `Host.check_later`.

    def _begin(self, epoch: Epoch, batch: Batch, encoded: EncodedBatch | None) -> None:
        plan = self._epoch_plan
        if plan.for_sample or plan is not epoch.plan:
            epoch = replace(epoch, plan=plan.for_sample(int(batch.ids[0])) if plan.for_sample else plan)
        self.batch, self._epoch, self._encoded = batch, epoch, encoded
        self._results: dict[Node, Any] = {}
        self._shared: dict[object, Any] = {}

    def run(self, runner: Runner) -> Generator[Program | None, None, None]:
        self._runner = runner
        if any(node.step.runs_user_code for node in self._epoch.plan.phases[0].kernels):
            yield None
        yield from self._decode()
        plan = self._epoch.plan
        for phase in plan.phases:
            if phase.kernels and phase is not plan.phases[0]:
                program = self._program(phase.kernels)
                yield program
                self._finish(program, phase.kernels)
                del program
            for node in phase.batch_stages:
                self._transfers.use_side_stream(node.gpu)
                with plan.code.lock, self._working_on(node):
                    self._results[node] = self._apply(node)
        self._transfers.finish()
        needed = {*plan.outputs, *(node.parent for node in plan.views)}
        self._results = {node: result for node, result in self._results.items() if node in needed}
        self._encoded = None
        self._shared.clear()

    def collect(self) -> list[Any]:
        for node in self._epoch.plan.views:
            with self._working_on(node):
                self._results[node] = self._apply(node)
        outputs = [self._results[node] for node in self._epoch.plan.outputs]
        self._results.clear()
        self._transfers.hand_over(outputs)
        return outputs

    def _decode(self) -> Generator[Program | None, None, None]:
        """The first phase's kernels. It yields once whatever happens, which keeps all jobs in step."""
        try:
            program = self._first_program()
        except BadSample:
            program = None  # The batch thread meets the error again, and may read another sample.
        yield program
        replacements = np.zeros(len(self.batch.ids), np.int64)
        while True:
            try:
                if program is None and (program := self._first_program()):
                    self._runner.run(program)
                if program:
                    self._finish(program, self._epoch.plan.phases[0].kernels)
                return
            except BadSample as error:
                if not self._epoch.spec.skip_bad or replacements.max() >= _MOST_REPLACEMENTS:
                    raise
                self._replace((self._encoded and self._encoded.failures) or [error], replacements)
                program = None

    def _first_program(self) -> Program | None:
        plan, encoded = self._epoch.plan, self._encoded
        if encoded and encoded.failures:
            raise encoded.failures[0]
        if plan.for_sizes:
            sizes = []
            for node, sizing in plan.sizings.items():
                with self._working_on(node):
                    sizes.append(sizing.choose(self._context(node), self.batch.bucket))
            self._epoch = replace(self._epoch, plan=plan.for_sizes(tuple(sizes)))
        kernels = self._epoch.plan.phases[0].kernels
        check = encoded and self._epoch.resources.verifier.prepare(self.batch.ids, encoded.region)
        return self._program(kernels, check) if kernels or check else None

    def _replace(self, failures: Sequence[BadSample], replacements: np.ndarray) -> None:
        """Start again with other samples. They depend on the bad ones and the loader's indices, and on no seed."""
        spec, resources, ids = self._epoch.spec, self._epoch.resources, self.batch.ids.copy()
        resources.prefetcher.check(ids)  # A file that has changed is not one sample's fault.
        indices, weights = spec.ordering.indices, spec.ordering.weights
        candidates = indices if weights is None else indices[weights[indices] > 0]
        for failure in failures:
            if failure.sample_id not in resources.skipped:
                resources.skipped[failure.sample_id] = failure.problem
                warnings.warn(f"Another sample takes the place of a bad one. {failure}", stacklevel=1)
            for slot in np.flatnonzero(self.batch.ids == failure.sample_id).tolist():
                key = hash_key(failure.sample_id, replacements[slot])
                ids[slot] = candidates[key % len(candidates)]
                if self.batch.bucket and not replacements[slot] and (buckets := spec.graph.buckets()):
                    near = candidates.take(key % len(candidates) + np.arange(_BUCKET_CANDIDATES), mode="wrap")
                    ids[slot] = buckets.closest(near, self.batch.bucket, avoid=failure.sample_id)
        replacements += np.isin(self.batch.ids, [failure.sample_id for failure in failures])
        reading = resources.prefetcher.stream([self.batch._replace(ids=ids)], self._epoch.plan.fields_read)
        with contextlib.closing(reading):
            self._begin(self._epoch, *next(reading))

    @contextlib.contextmanager
    def _working_on(self, node: Node) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        except StopIteration:  # As it is, it would pass for the end of the epoch.
            raise RuntimeError(f"StopIteration was raised in {node.placement}")  # noqa: B904  contextlib unwraps a cause.
        except (Exception, SystemExit) as error:
            name_stage(error, node.placement)
            raise
        if timer := self._epoch.timer:
            timer(node, time.perf_counter() - started, 0 if node.kernel else len(self.batch.ids))

    def _context(self, node: Node, batch: np.ndarray | None = None) -> Context:
        epoch, placement, ids = self._epoch, node.placement, self.batch.ids
        draws = Draws(epoch.key, placement.key, self.batch.positions)
        host = _NodeHost(epoch, node, len(ids), self._transfers, self._runner, self.late_checks)
        return Context(ids, draws, host, self._encoded, self._transfers, self._shared, batch)

    def _program(self, nodes: list[Node], check: Call | None = None) -> Program:
        places: dict[Node | None, Place] = {None: Place()}
        instructions, arrays, reserved = [Instruction(check, Place(), Place())] if check else [], [], 0
        for node in nodes:
            assert node.kernel is not None
            with self._working_on(node):
                batch = None if node.parent in places else self._checked_input(node)
                source = places[node.parent] if batch is None else Place.of_batch(batch)
                if node not in places:
                    last = node.sharing_memory[-1]
                    if last.batch_readers:
                        query = AllocationQuery(last.after.shape, last.after.dtype)
                        self._results[last] = self._context(last).host.allocate(query, 0)
                        target = Place.of_batch(self._results[last])
                    else:
                        target = Place.of_sample(reserved, last.after.shape, np.dtype(last.after.dtype))
                        reserved = target.end
                    places |= dict.fromkeys(node.sharing_memory, target)
                call = node.kernel.prepare(self._context(node, batch))
                if node.absorbed and node.absorbed.kernel and node.absorbed.kernel.draw:
                    node.absorbed.kernel.draw(call.parameters, self._context(node.absorbed))
                instructions.append(Instruction(call, source, places[node]))
                arrays += [batch, self._results.get(node)]
        return Program(instructions, len(self.batch.ids), (arrays, self._encoded), timed=self._epoch.timer is not None)

    def _finish(self, program: Program, nodes: list[Node]) -> None:
        checks = len(program.steps) - len(nodes)
        if program.failure:
            step, error = program.failure
            raise error if step < checks else name_stage(error, nodes[step - checks].placement)
        if checks:
            self._epoch.resources.verifier.mark_passed(self.batch.ids)
        if timer := self._epoch.timer:
            for node, nanoseconds in zip(nodes, program.nanoseconds[checks:].tolist(), strict=True):
                timer(node, nanoseconds / 1e9, program.count)

    def _checked_input(self, node: Node) -> np.ndarray:
        """Kernels trust the declared shape, so a user's stage is held to it."""
        assert node.parent is not None
        batch = np.ascontiguousarray(self._results[node.parent])
        shape, dtype = (len(self.batch.ids), *node.before.shape), np.dtype(node.before.dtype)
        if batch.shape != shape or batch.dtype != dtype:
            raise PipelineError(
                f"{node.parent.placement.name} declared {dtype} of shape {shape}, but returned {batch.dtype} of shape "
                f"{batch.shape}. Make its declare_state_and_memory agree with its function"
            )
        return batch

    def _apply(self, node: Node) -> Any:
        batch = self._results[node.parent] if node.parent else self.batch.ids.copy()
        if node.copies_input:
            batch = batch.clone() if isinstance(batch, torch.Tensor) else copy.deepcopy(batch)
        return node.step.apply(batch, self._context(node))


class _NodeHost(Host):
    """What a loader does for one node, in a batch of `count` samples."""

    def __init__(
        self,
        epoch: Epoch,
        node: Node,
        count: int,
        transfers: Transfers,
        runner: Runner,
        late_checks: list[Callable[[], None]],
    ) -> None:
        self._epoch, self._node, self._count, self._transfers, self._runner = epoch, node, count, transfers, runner
        self.workers, self._late_checks = epoch.spec.num_workers, late_checks

    def run(self, program: Program) -> None:
        started = time.perf_counter()
        self._runner.run(program)
        if self._epoch.timer and self._node.uses_workers:  # The workers' time counts, in place of the wait for them.
            self._epoch.timer(self._node, program.nanoseconds.sum() / 1e9 - (time.perf_counter() - started), 0)

    def check_later(self, check: Callable[[], None]) -> None:
        self._late_checks.append(check)

    def allocate(self, query: AllocationQuery, part: object) -> Any:
        sample_shape = tuple(np.ravel(query.shape).astype(int).tolist())
        shape, is_torch = (self._count, *sample_shape), isinstance(query.dtype, torch.dtype)
        if is_torch and query.device is not None and torch.device(query.device).type != "cpu":
            return torch.empty(shape, dtype=query.dtype, device=query.device)
        sample_size = math.prod(sample_shape) * (query.dtype if is_torch else np.dtype(query.dtype)).itemsize
        # At least a whole batch, so that any block can be reused. A batch sampler's may be larger.
        size = sample_size * max(int(self._epoch.spec.batch_size), self._count)
        if self._node.pinned_for and size:
            memory = self._transfers.pinned_bytes(size, self._node.pinned_for).numpy()
        else:
            with translate_resource_errors(
                "making room for a batch", "A lower batch_size or batches_ahead needs less."
            ):
                memory = self._epoch.resources.buffers.take(
                    (self._node.placement, part), size, self._epoch.plan.is_resized
                )
        memory = memory[: sample_size * self._count]
        return (torch.from_numpy(memory) if is_torch else memory).view(query.dtype).reshape(shape)
