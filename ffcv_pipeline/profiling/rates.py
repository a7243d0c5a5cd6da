"""Timing the real loader, and a model through the trainer's step on a batch that is ready."""

import copy
import secrets
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import ConfigError, Error
from ..fields.decoders import ResizedCropRGBImageDecoder
from ..loader.cursor import Position
from ..loader.engine.epoch import Batches, run_epoch
from ..loader.engine.resources import Resources
from ..loader.gpu.placement import is_packing
from ..loader.loader import Loader
from ..loader.node import Node
from ..loader.plan import Plan, Timer, make_plan
from ..loader.spec import LoaderSpec
from ..pipeline.adapter import GeneratedCode
from ..pipeline.context import Context
from ..pipeline.steps import Draw
from ..training.config import TrainingSection
from ..training.distributed.ranks import Ranks
from ..training.messages import first_line
from ..training.model.architectures import build_model
from ..training.step.optimizers import fused_sgd
from ..training.step.reports import Reports
from ..training.step.training_step import TrainingStep
from .report import Decoding, StageTime

_CACHED_SAMPLES = 4096
_CACHED_BYTES = 512 << 20  # Far more than the CPU's caches hold, yet quick to read from slow storage.
_BATCHES_IN_TRIAL = 2000
_RESOLUTIONS = (160, 192, 224, 256)


@dataclass(frozen=True)
class Trial:
    """A variant of the user's loader. It shares that loader's compiled code, and nothing else."""

    spec: LoaderSpec
    code: GeneratedCode

    @classmethod
    def of_loader(cls, loader: Loader) -> "Trial":
        return cls(replace(loader.spec, drop_last=False), loader.code)

    def changed(self, **members: Any) -> "Trial":
        return Trial(replace(self.spec, **members), self.code)

    def of_samples(self, ids: np.ndarray) -> "Trial":
        """Loads just those, in that order, from the page cache and on one rank."""
        return Trial(replace(self.spec.of_samples(ids), os_cache=True), self.code)

    def plan(self) -> Plan:
        return make_plan(self.spec, self.code)

    def batches(self, timer: Timer | None = None) -> Batches:
        # In an epoch that the user has just run, the first samples would be in the cache.
        epoch = secrets.randbits(8) if self.spec.ordering.is_shared else 0
        return run_epoch(self.spec, self.plan(), Position(epoch), self._resources, timer)

    def first_batch(self) -> tuple[Any, ...]:
        with closing(self.batches()) as batches:
            return next(batches)

    @cached_property
    def _resources(self) -> Resources:
        return Resources(self.spec)


def cached_trial(whole: Trial, bytes_per_sample: float, seconds: float) -> Trial:
    """A trial that cycles through a few samples, after reading them into the page cache."""
    indices = whole.spec.ordering.indices
    count = int(min(_CACHED_SAMPLES, _CACHED_BYTES / max(bytes_per_sample, 1), len(indices))) or 1
    chosen, started = np.random.default_rng(0).choice(indices, count, replace=False), time.perf_counter()
    with closing(whole.of_samples(chosen).batches()) as reading:
        for _ in reading:
            if time.perf_counter() - started > seconds:
                break
    return whole.of_samples(np.resize(chosen[: reading.stats.samples], _BATCHES_IN_TRIAL * whole.spec.batch_size))


def rate(trial: Trial, seconds: float, timer: Timer | None = None) -> float:
    """From the first batch on, if there are more, since filling the pipeline happens only once an epoch."""
    gpus, batches = trial.plan().gpus, trial.batches(timer)
    try:
        next(batches, None)
        stats = batches.stats
        first_samples, first_seconds, started = stats.samples, stats.seconds, time.perf_counter()
        for count, _ in enumerate(batches):
            if stats.seconds - first_seconds > seconds and count >= 1:
                break
        for device in gpus:
            torch.cuda.synchronize(device)
        elapsed = time.perf_counter() - started
    finally:
        batches.close()
    # Batches made ahead arrive together, so a short run is timed from its start.
    if stats.samples <= (trial.spec.batches_ahead + 2) * trial.spec.batch_size:
        return stats.samples / (first_seconds + elapsed)
    return (stats.samples - first_samples) / elapsed


def rate_with_workers(trial: Trial, workers: int, seconds: float, timer: Timer | None = None) -> float:
    return rate(trial.changed(num_workers=workers), seconds, timer)


def time_stages(trial: Trial, workers: int, seconds: float) -> list[StageTime]:
    events: list[tuple[Node, float, int]] = []
    rate_with_workers(trial, workers, seconds, lambda *event: events.append(event))
    spent: Counter[Node] = Counter()
    samples: Counter[Node] = Counter()
    first: dict[object, Node] = {}  # Images that are loaded at their own size each have a plan.
    for timed, elapsed, finished in events:
        node = first.setdefault(timed.placement, timed)
        spent[node] += elapsed  # type: ignore[assignment]
        samples[node] += finished
    order = {placement: number for number, placement in enumerate(trial.spec.graph.placements)}
    return [
        StageTime(
            output=node.placement.output,
            name=_name_of(node),
            microseconds=spent[node] / samples[node] * 1e6,
            runs_on="workers" if node.uses_workers else "one thread",
            is_decoder=node.parent is None or _launches_decoding(node),
        )
        for node in sorted(+samples, key=lambda node: order[node.placement])
    ]


def _name_of(node: Node) -> str:
    name = " + ".join(part.placement.name for part in (node, node.absorbed) if part)
    return f"{name} + decoding" if _launches_decoding(node) else f"{name} (packing)" if is_packing(node) else name


def _uploads(node: Node) -> bool:
    return node.gpu is not None and node.before.device.type == "cpu"


def _launches_decoding(node: Node) -> bool:
    decoder = node
    while decoder.parent and decoder.before.device.type == "cpu":
        decoder = decoder.parent
    return _uploads(node) and is_packing(decoder)


def rates_by_resolution(trial: Trial, seconds: float) -> dict[int, float]:
    """Empty unless one crop decoder sets the size and only built-in stages, which follow it, come after."""
    nodes = trial.plan().nodes
    stages = [node.placement.operation for node in nodes]
    decoders = [stage for stage in stages if isinstance(stage, ResizedCropRGBImageDecoder)]
    if len(decoders) != 1 or any(node.step.runs_user_code and not node.kernel for node in nodes):
        return {}
    rates = {}
    for side in _RESOLUTIONS:
        decoder = copy.copy(decoders[0])
        decoder.output_size = (side, side)
        try:
            resized = trial.changed(graph=trial.spec.graph.replacing(decoders[0], decoder))
            rates[side] = rate(resized, seconds / len(_RESOLUTIONS))
        except Error:  # A later stage needs the size that it was given.
            return {}
    return rates


def transfer_rate(trial: Trial, packed_bytes: float) -> float | None:
    """What the bus allows for the bytes that cross it, or None if none do.

    `packed_bytes` is what a sample sends in place of the images that the GPU decodes.
    """
    crossing = [node for node in trial.plan().nodes if _uploads(node)]
    if not crossing:
        return None
    plain = [node.before for node in crossing if not _launches_decoding(node)]
    size = packed_bytes + sum(int(np.prod(state.shape)) * state.dtype.itemsize for state in plain)
    device, repeats = crossing[0].after.device, 8
    with torch.cuda.device(device):
        source = torch.empty(64 << 20, dtype=torch.uint8, pin_memory=True)
        target = source.to(device)
        started = time.perf_counter()
        for _ in range(repeats):
            target.copy_(source, non_blocking=True)
        torch.cuda.synchronize(device)
    return repeats * len(source) / (time.perf_counter() - started) / max(size, 1)


def decodes_on_gpu(trial: Trial) -> bool:
    return any(map(is_packing, trial.plan().nodes))


def why_no_gpu_decoding(trial: Trial) -> str | None:
    """Why no decoder of this loader can move to the GPU, or None if one can."""
    if decodes_on_gpu(trial.changed(decode_on="auto")):
        return None
    try:
        trial.changed(decode_on="gpu").plan()
    except Error as error:
        return str(error)
    return "The GPU's decoding kernels failed their check."


def time_decoding(trial: Trial, by_workers: dict[int, float], tries_gpu: bool, seconds: float) -> list[Decoding]:
    """`by_workers` has the loader's own rates, so only the device that it does not use is timed here."""
    in_use, workers, found = "gpu" if decodes_on_gpu(trial) else "cpu", trial.spec.num_workers, []
    for device in ("cpu", "gpu")[: 1 + tries_gpu]:
        variant, rates = trial.changed(decode_on="auto" if device == "gpu" else "cpu"), by_workers
        share, sent = _packing_figures(variant) if device == "gpu" else (None, None)
        if device != in_use:
            variant.first_batch()  # So that no compilation is timed.
            rates = {count: rate_with_workers(variant, count, seconds / 2) for count in {1, workers}}
        found.append(Decoding(device, device == in_use, rates[workers], rates[1], share, sent))
    return found


def _packing_figures(trial: Trial) -> tuple[float, float]:
    """From one batch: the share of the images that the GPU decodes, and the bytes that are packed for a sample."""
    spec = trial.of_samples(trial.spec.ordering.indices[: trial.spec.batch_size]).spec
    plan = replace(Trial(spec, trial.code).plan(), for_sample=None, for_sizes=None)  # One plan, so that it is watched.
    drawn = []

    def keeping_parameters(draw: Draw) -> Draw:
        def keep(parameters: np.ndarray, context: Context) -> np.ndarray | None:
            drawn.append(parameters)
            return draw(parameters, context)

        return keep

    for node in filter(is_packing, plan.nodes):
        assert node.kernel is not None and node.kernel.draw is not None
        node.step = replace(node.kernel, draw=keeping_parameters(node.kernel.draw))
    with closing(run_epoch(spec, plan, Position(), Resources(spec))) as batches:
        next(batches)
    share = np.mean([parameters["is_packed"].mean() for parameters in drawn])
    return float(share), float(sum(parameters["claimed"].mean() for parameters in drawn))


_CPU_BATCH = 8  # A CPU gains nothing from more, and a whole batch would take minutes.


def prepare_model(model: str | torch.nn.Module) -> torch.nn.Module:
    """One that may be trained and thrown away."""
    with torch.random.fork_rng(devices=[]):
        return build_model(model) if isinstance(model, str) else copy.deepcopy(model)


def model_rate(model: torch.nn.Module, inputs: Any, seconds: float) -> float:
    """Images a second with the trainer's defaults: on a GPU, mixed precision, and for a ResNet fused and in a graph."""
    if not isinstance(inputs, Tensor):
        raise ConfigError("To time a model, the loader's first output must be the tensor that the model takes.")
    if not inputs.is_cuda:
        with torch.random.fork_rng(devices=[]):
            return _rate(model, (inputs.float() if inputs.is_floating_point() else inputs)[:_CPU_BATCH], seconds)
    tunes, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True  # As the trainer does.
    try:
        with torch.cuda.device(inputs.device), torch.random.fork_rng(devices=[inputs.device]):
            return _rate(model, inputs, seconds)
    finally:
        torch.backends.cudnn.benchmark = tunes


def _rate(model: torch.nn.Module, inputs: Tensor, seconds: float) -> float:
    ranks = Ranks(0, 1, inputs.device)
    model.to(inputs.device, torch.float32).train()
    if inputs.ndim == 4 and inputs.is_contiguous(memory_format=torch.channels_last):
        model.to(memory_format=torch.channels_last)
    settings = TrainingSection.model_validate({"precision": "bfloat16" if inputs.dtype == torch.bfloat16 else "auto"})
    batch = [(inputs, torch.zeros(len(inputs), dtype=torch.int64, device=inputs.device))]
    try:
        step = TrainingStep(model, fused_sgd(model.parameters(), 0.0, 0.9), _loss, settings, ranks, len(inputs))
        step(batch, 1).item()
    except (RuntimeError, ValueError, AssertionError) as error:
        raise ConfigError(
            f"The model cannot train on a batch of {inputs.dtype} of shape {tuple(inputs.shape)}: "
            f"{first_line(error)}. Try another batch size or resolution."
        ) from error
    reports, steps, started = Reports(ranks), 0, time.perf_counter()
    while steps < 2 or time.perf_counter() - started < seconds:
        steps += 1
        reports.add(steps, 0.0, step(batch, 1), signal_number=0)  # As in training, this bounds the GPU's queue.
    reports.flush()
    rate = steps * len(inputs) / (time.perf_counter() - started)
    step.release_memory()
    return rate


def _loss(outputs: Tensor, labels: Tensor) -> Tensor:
    """A model that is no classifier has no loss that we could know, and any will do for timing it."""
    if outputs.ndim == 2 and len(outputs) == len(labels):
        return torch.nn.functional.cross_entropy(outputs, labels, reduction="sum")
    return outputs.mean()
