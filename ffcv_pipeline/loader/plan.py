"""Deciding, before each epoch, where every stage runs and what memory it writes to.

A batch passes through phases. In each, the workers take every sample through a run of kernels, and then the batch
thread runs the stages that need the whole batch. Views that only outputs follow are left for `next()`.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch

from ..errors import PipelineError
from ..format.column import Column
from ..pipeline import Operation, State, adapter
from ..pipeline.adapter import GeneratedCode
from ..pipeline.geometry import ImageGeometry, SizesDiffer
from ..pipeline.stage import binds_directly, declared_step
from ..pipeline.steps import Sizing, Step
from ..transforms import ToDevice
from .gpu.placement import move_decoders
from .graph import Placement
from .node import Node
from .spec import LoaderSpec

_CPU = torch.device("cpu")
_MOST_PLANS = 128  # For different sizes. A plan holds no batches, and takes far less time to make than one.
# Told of each stretch of work: the node, its seconds, and the samples that it finished.
Timer = Callable[[Node, float, int], None]


@dataclass(frozen=True)
class Phase:
    kernels: list[Node] = field(default_factory=list)
    batch_stages: list[Node] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    """`for_sizes` takes a size for each of the `sizings`, and gives such a batch's plan, which `is_resized`."""

    nodes: list[Node]
    phases: list[Phase]
    views: list[Node]
    outputs: list[Node]
    code: GeneratedCode
    for_sample: "Callable[[int], Plan] | None" = None  # Set if each image is loaded alone, at its own size.
    sizings: Mapping[Node, Sizing] = field(default_factory=dict)
    for_sizes: "Callable[[tuple[tuple[int, int], ...]], Plan] | None" = None
    is_resized: bool = False

    @property
    def gpus(self) -> list[torch.device]:
        return list(dict.fromkeys(node.gpu for node in self.nodes if node.gpu))

    @property
    def reads_storage(self) -> bool:
        return bool(self.fields_read)

    @property
    def fields_read(self) -> set[str]:
        reading = [node for node in self.nodes if node.step.reads_storage]
        return {name for node in reading for name in (node.placement.field_name, *node.step.other_fields)}


def make_plan(spec: LoaderSpec, code: GeneratedCode) -> Plan:
    """`code` gains the functions of users' operations that it does not hold yet."""
    try:
        return _plan(spec, code, None)
    except SizesDiffer:
        if spec.batch_size != 1:
            raise
    first = int(spec.ordering.indices[0]) if len(spec.ordering.indices) else 0
    return replace(_plan(spec, code, first), for_sample=partial(_plan, spec, code))


def _plan(spec: LoaderSpec, code: GeneratedCode, sample: int | None) -> Plan:
    nodes = _bind_all(spec, code, sample, {})
    sizings = {node: node.step.sizing for node in nodes.values() if node.step.sizing}
    if not sizings:
        return _arrange(spec, code, nodes)
    kept = {one: _as_it_is_now(node) if _size_varies(one, nodes) else node.step for one, node in nodes.items()}

    @lru_cache(_MOST_PLANS)
    def for_sizes(sizes: tuple[tuple[int, int], ...]) -> Plan:
        steps = {node.placement: sizings[node].step_for(size) for node, size in zip(sizings, sizes, strict=True)}
        for node, sizing in sizings.items():
            steps[node.placement] = replace(steps[node.placement], sizing=sizing)
        return replace(_arrange(spec, code, _bind_all(spec, code, sample, kept | steps)), is_resized=True)

    return replace(_arrange(spec, code, nodes), sizings=sizings, for_sizes=for_sizes)


def _as_it_is_now(node: Node) -> Operation:
    """For binding during the epoch, on any thread, whatever the user has assigned for the next epoch by then."""
    stage = node.placement.operation
    if not (binds_directly(stage) and (node.kernel or isinstance(stage, ToDevice))):
        return stage  # It may keep a state of its own.
    stage = copy.copy(stage)
    if isinstance(stage, ToDevice):
        stage.device = node.after.device
    return stage


def _size_varies(placement: Placement, nodes: Mapping[Placement, Node]) -> bool:
    decoder = placement.lineage()[0]
    if decoder.tie and decoder.tie.view:
        decoder = decoder.tie.view.lineage()[0]
    return decoder in nodes and nodes[decoder].step.sizing is not None


def _bind_all(
    spec: LoaderSpec, code: GeneratedCode, sample: int | None, given: Mapping[Placement, Operation | Step]
) -> dict[Placement, Node]:
    """`given` has steps that are bound already, and stages to bind in place of the placements' own."""
    nodes: dict[Placement, Node] = {}
    for placement in spec.graph.placements:
        try:
            column = _column(spec, placement, nodes, sample)
            nodes[placement] = _bind(placement, given.get(placement, placement.operation), column, nodes, code)
        except PipelineError as error:
            example = spec.graph.example(placement.field_name)
            kind = SizesDiffer if isinstance(error, SizesDiffer) else PipelineError
            raise kind(f"Cannot use {placement}: {error}. {example}") from None
        except Exception as error:
            raise name_stage(error, placement) from error.__cause__
    return nodes


def _arrange(spec: LoaderSpec, code: GeneratedCode, nodes: dict[Placement, Node]) -> Plan:
    _pair_steps(list(nodes.values()))
    outputs = [nodes[placement] for placement in spec.graph.outputs]
    for node in outputs:
        node.is_output = True
    kept = [node for node in nodes.values() if not _fold_into_parent(node, outputs)]
    move_decoders(spec, kept)
    for node in kept:
        if node.after.device.type == "cuda" and node.before.device == _CPU:
            _pin(node.parent, node.after.device)

    phases = [Phase() for _ in range(max(node.phase for node in kept) + 1)]
    views: list[Node] = []
    for node in kept:
        phase = phases[node.phase]
        (phase.kernels if node.kernel else views if _only_views_from(node) else phase.batch_stages).append(node)
    return Plan(kept, phases, views, outputs, code)


def _column(spec: LoaderSpec, placement: Placement, nodes: dict[Placement, Node], sample: int | None) -> Column:
    columns, geometry = spec.dataset.columns, None
    if tie := placement.tie:
        pipeline = [(one, nodes[one].step) for one in (tie.view.lineage() if tie.view else ())]
        geometry = _geometry_of(replace(columns[tie.image], sample=sample), pipeline)
    size_varies = sample is not None or _size_varies(placement, nodes)
    return replace(columns[placement.field_name], follows=geometry, sample=sample, size_varies=size_varies)


def _bind(
    placement: Placement, stage: Operation | Step, column: Column, nodes: dict[Placement, Node], code: GeneratedCode
) -> Node:
    nothing: Any = None  # FFCV's decoders get no shape.
    parent = nodes[placement.parent] if placement.parent else None
    before = parent.after if parent else State(True, _CPU, nothing, np.dtype(np.uint8))
    if isinstance(stage, Step):
        step = stage
    else:
        step = adapter.bind(stage, before, column, code, placement.key, is_first=parent is None)
        if not step.sizing and (inherited := declared_step(stage)) and inherited.sizing:
            raise PipelineError("its size changes from batch to batch, so a subclass cannot override FFCV's methods")
    if parent and step.motion and (first := nodes[placement.lineage()[0]].step.motion) and first.pads_batch:
        raise PipelineError(
            "it would move the padding that gives the batch one size. Put flips, crops and Resize before the colour "
            "stages. For any other stage that moves pixels, end those with a crop or a Resize to one size"
        )
    node = Node(placement, step, parent, before)
    if parent:
        node.phase = parent.phase + bool(node.kernel and (node.kernel.mixes_samples or not parent.kernel))
        parent.children.append(node)
    return node


def name_stage(error: BaseException, placement: Placement) -> BaseException:
    """The same exception, so that handlers for its type still work, now naming the stage."""
    place = f"in {placement}"
    if place not in str(error) and (not error.args or (len(error.args) == 1 and isinstance(error.args[0], str))):
        arguments, error.args = error.args, (f"{error.args[0]} ({place})" if error.args else place,)
        if isinstance(error, KeyError) or placement.name not in str(error):
            error.args = arguments
    if place not in str(error):
        error.add_note(f"Raised {place}.")
    return error


def _pair_steps(nodes: list[Node]) -> None:
    """For the steps that work in pairs across pipelines, such as the two halves of CutMix."""
    all_shared = [node.step.shared for node in nodes if node.step.shared is not None]
    for node in nodes:
        try:
            node.step = node.step.rebind(all_shared) if node.step.rebind else node.step
        except PipelineError as error:
            raise PipelineError(f"Cannot use {node.placement}: {error}.") from None


def _fold_into_parent(node: Node, outputs: list[Node]) -> bool:
    parent = node.parent
    if not (node.kernel and parent and parent.kernel and node.kernel.kernel in parent.kernel.absorbs):
        return False
    if parent.absorbed or parent.is_output or len(parent.children) > 1:
        return False
    parent.absorbed, parent.children, parent.is_output = node, node.children, node.is_output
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


def _geometry_of(image: Column, pipeline: Sequence[tuple[Placement, Step]]) -> ImageGeometry:
    for placement, step in pipeline:
        if step.hides_motion:
            raise PipelineError(f"it cannot follow {placement}, which {step.hides_motion}")
    motions = [(placement, step.motion) for placement, step in pipeline if step.motion]
    if pipeline and not pipeline[0][1].motion:
        raise PipelineError(f"it cannot follow {pipeline[0][0]}, which does not say what part of the image it decodes")
    return ImageGeometry(
        image,
        tuple((placement.key, motion) for placement, motion in motions),
        repeats_pixels=next((str(placement) for placement, motion in motions if motion.repeats_pixels), None),
        runs_user_code=any(step.runs_user_code and step.motion for _, step in pipeline),
    )
