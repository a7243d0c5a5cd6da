"""Deciding, before each epoch, where every stage runs and what memory it writes to.

A batch passes through phases. In each, the workers take every sample through a run of kernels, and then the batch
thread runs the stages that need the whole batch. Views that only outputs follow are left for `next()`.
"""

import copy
import os
import threading
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from ..cuda import resolve_device
from ..errors import PipelineError
from ..pipeline import AllocationQuery, State
from ..pipeline._builtin import BatchOperation, Builtin, SampleOperation, is_tensor
from ..reader import Reader
from ..storage import memory_read
from ._graph import Graph, Stage
from ._user_code import UserCode

_CPU = torch.device("cpu")


@dataclass(eq=False)
class Node:
    """A stage as planned. Exactly one of `kernel`, `builtin` and `code` is set."""

    stage: Stage
    parent: "Node | None"
    before: State
    after: State
    kernel: SampleOperation | None = None
    builtin: Builtin | None = None
    code: UserCode | None = None
    memory: Any = None  # What `code` asked for.
    shared: AllocationQuery | None = None
    declarations: dict[int, dict[str, Any]] = field(default_factory=dict)
    children: list["Node"] = field(default_factory=list)
    phase: int = 0
    is_output: bool = False
    mirror: "Node | None" = None  # A flip that this node's kernel does as it goes.
    pinned_for: torch.device | None = None

    @property
    def gpu(self) -> torch.device | None:
        return next((state.device for state in (self.after, self.before) if state.device.type == "cuda"), None)

    @property
    def batch_readers(self) -> int:
        """How many want this node's result as a whole batch."""
        return self.is_output + sum(
            not (child.kernel and self.kernel and child.phase == self.phase) for child in self.children
        )

    @property
    def sharing_memory(self) -> list["Node"]:
        """This kernel and those after it that paint over its result, which nothing else reads."""
        child = self.children[0] if len(self.children) == 1 and not self.batch_readers else None
        return [self, *child.sharing_memory] if child and child.kernel and child.kernel._works_in_place else [self]

    @property
    def copies_input(self) -> bool:
        """It may change its input or hand it to the caller, while another branch still needs that."""
        return not self.kernel and self.parent is not None and self.parent.batch_readers > 1

    @property
    def is_view(self) -> bool:
        return isinstance(self.builtin, BatchOperation) and self.builtin._is_light() and not self.copies_input


@dataclass
class Phase:
    kernels: list[Node] = field(default_factory=list)
    batch_stages: list[Node] = field(default_factory=list)


@dataclass
class Plan:
    nodes: list[Node]
    phases: list[Phase]
    views: list[Node]
    outputs: list[Node]
    user_lock: threading.RLock  # An abandoned epoch's stage may still be running when the next epoch starts.

    @property
    def gpus(self) -> list[torch.device]:
        return list(dict.fromkeys(node.gpu for node in self.nodes if node.gpu))

    @property
    def reads_storage(self) -> bool:
        decoders = [node.kernel or node.builtin for node in self.nodes if node.parent is None]
        return any(decoder is None or decoder._reads_storage for decoder in decoders)


class Planner:
    """`code` holds users' compiled functions. It is replaced when they are generated again."""

    def __init__(self, reader: Reader, graph: Graph) -> None:
        self._reader, self.graph = reader, graph
        self.forget_code()

    def forget_code(self) -> None:
        self.code = _Code()

    def plan(self) -> Plan:
        if self.code.process != os.getpid():
            self.forget_code()
        nodes: dict[Stage, Node] = {}
        for stage in self.graph.stages:
            try:
                nodes[stage] = self._node(stage, nodes[stage.parent] if stage.parent else None)
            except PipelineError as error:
                raise PipelineError(f"Cannot use {stage}: {error}. {self.graph.example(stage.field_name)}") from None
            except Exception as error:
                raise blame(error, stage) from error.__cause__
        _introduce(nodes)
        outputs = [nodes[stage] for stage in self.graph.outputs]
        for node in outputs:
            node.is_output = True
        kept = [node for node in nodes.values() if not _fuse_into_parent(node, outputs)]
        for node in kept:
            if node.after.device.type == "cuda" and node.before.device == _CPU:
                _pin(node.parent, node.after.device)

        phases = [Phase() for _ in range(max(node.phase for node in kept) + 1)]
        views: list[Node] = []
        for node in kept:
            phase = phases[node.phase]
            (phase.kernels if node.kernel else views if _only_views_from(node) else phase.batch_stages).append(node)
        return Plan(kept, phases, views, outputs, self.code.lock)

    def _node(self, stage: Stage, parent: Node | None) -> Node:
        operation, number = stage.operation, self._reader.field_names.index(stage.field_name)
        operation.accept_field(self._reader.handlers[stage.field_name])
        operation.accept_globals(self._reader.metadata[f"f{number}"], memory_read)
        before = parent.after if parent else State(True, _CPU, None, np.dtype(np.uint8))  # type: ignore[arg-type]
        after, memory = _checked(operation.declare_state_and_memory(replace(before)), before)
        node = Node(stage, parent, before, after, phase=parent.phase if parent else 0)

        if isinstance(operation, Builtin) and operation._is_fusable():
            snapshot = copy.copy(operation)  # Assigning to the original then affects only later epochs.
            if isinstance(snapshot, SampleOperation) and not is_tensor(after):
                node.kernel = snapshot
                node.phase += parent is not None and (snapshot._mixes_samples or not parent.kernel)
            else:
                node.builtin = snapshot
        else:
            node.memory, node.shared = memory, operation.declare_shared_memory(replace(before))
            if isinstance(operation, Builtin):
                node.declarations[id(operation)] = operation._declaration()
            if stage not in self.code.functions:
                self.code.functions[stage] = UserCode(operation, after, parent is None, node.shared is not None)
            node.code = self.code.functions[stage]
        if parent:
            parent.children.append(node)
        return node


class _Code:
    def __init__(self) -> None:
        self.functions: dict[Stage, UserCode] = {}
        self.lock = threading.RLock()
        self.process = os.getpid()


def blame(error: BaseException, stage: Stage) -> BaseException:
    """The same exception, so that handlers for its type still work, now naming the stage."""
    place = f"in {stage}"
    if place not in str(error) and (not error.args or (len(error.args) == 1 and isinstance(error.args[0], str))):
        arguments, error.args = error.args, (f"{error.args[0]} ({place})" if error.args else place,)
        if isinstance(error, KeyError) or stage.name not in str(error):
            error.args = arguments
    if place not in str(error):
        error.add_note(f"Raised {place}.")
    return error


def _checked(declared: Any, before: State) -> tuple[State, Any]:
    if not (isinstance(declared, tuple | list) and len(declared) == 2 and isinstance(declared[0], State)):
        raise PipelineError(f"declare_state_and_memory returned {declared!r}. Return (state, memory)")
    state, memory = declared
    queries = memory if isinstance(memory, tuple | list) else [memory]
    if not all(query is None or isinstance(query, AllocationQuery) for query in queries):
        raise PipelineError(f"it asks for the memory {memory!r}. Give None, an AllocationQuery or a tuple of them")
    if state.jit_mode and (is_tensor(before) or before.device != _CPU):
        raise PipelineError("it is compiled with Numba, but gets a tensor. Put it before ToTensor()")

    return replace(state, device=resolve_device("cpu" if state.device is None else state.device)), memory


def _introduce(nodes: dict[Stage, Node]) -> None:
    """Show the built-in stages to each other, for those that work in pairs across pipelines."""
    running = {stage: node.kernel or node.builtin or stage.operation for stage, node in nodes.items()}
    declared = {stage: one for stage, one in running.items() if isinstance(one, Builtin) and hasattr(one, "_input")}
    for stage, operation in declared.items():
        try:
            operation._meet(list(declared.values()))
        except PipelineError as error:
            raise PipelineError(f"Cannot use {stage}: {error}.") from None


def _fuse_into_parent(node: Node, outputs: list[Node]) -> bool:
    parent = node.parent
    if not (node.kernel and node.kernel._is_mirror and parent and parent.kernel and parent.kernel._can_mirror):
        return False
    if parent.mirror or parent.is_output or len(parent.children) > 1:
        return False
    parent.mirror, parent.children, parent.is_output = node, node.children, node.is_output
    for child in node.children:
        child.parent = parent
    outputs[:] = [parent if output is node else output for output in outputs]
    return True


def _pin(node: Node | None, device: torch.device) -> None:
    """Pin the memory that can reach a GPU: that of the last kernel, and of users' stages, which may pass theirs on."""
    while node:
        node.pinned_for = device
        node = None if node.kernel else node.parent


def _only_views_from(node: Node) -> bool:
    return node.is_view and all(_only_views_from(child) for child in node.children)
