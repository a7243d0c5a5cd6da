"""Timing the real loader."""

import time
from collections import Counter
from typing import Any

import numpy as np
import torch

from ..errors import Error
from ..fields.decoders import ResizedCropRGBImageDecoder
from ..loader import Loader
from ..loader._job import Timer
from ..loader._plan import Node
from .report import Stage

_CACHED_SAMPLES = 4096
_CACHED_BYTES = 512 << 20  # Far more than the CPU's caches hold, yet quick to read from slow storage.
_BATCHES_IN_TRIAL = 2000
_RESOLUTIONS = (160, 192, 224, 256)


def cached_trial(loader: Loader, bytes_per_sample: float, seconds: float) -> Loader:
    """A twin that goes round a few samples, which this has brought into memory."""
    count = int(min(_CACHED_SAMPLES, _CACHED_BYTES / max(bytes_per_sample, 1), len(loader.indices))) or 1
    chosen = np.random.default_rng(0).choice(loader.indices, count, replace=False)
    reading, started = loader._trial(chosen), time.perf_counter()
    for _ in reading:
        if time.perf_counter() - started > seconds:
            break
    return loader._trial(np.resize(chosen[: reading.stats.samples], _BATCHES_IN_TRIAL * loader.batch_size))


def rate(trial: Loader, seconds: float, timer: Timer | None = None) -> float:
    """From the first batch on, if there are more, since filling the pipeline happens only once an epoch."""
    gpus, batches = trial._planner.plan().gpus, trial._iterate(timer)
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
    # Batches made ahead arrive together, so a short run is judged from its very start.
    if stats.samples <= (trial.batches_ahead + 2) * trial.batch_size:
        return stats.samples / (first_seconds + elapsed)
    return (stats.samples - first_samples) / elapsed


def rate_with_workers(trial: Loader, workers: int, seconds: float, timer: Timer | None = None) -> float:
    twin = trial._trial(trial.indices)
    twin.num_workers = workers
    return rate(twin, seconds, timer)


def time_stages(trial: Loader, workers: int, seconds: float) -> list[Stage]:
    events: list[tuple[Node, float, int]] = []
    rate_with_workers(trial, workers, seconds, lambda *event: events.append(event))
    spent: Counter[Node] = Counter()
    samples: Counter[Node] = Counter()
    for node, elapsed, finished in events:
        spent[node] += elapsed  # type: ignore[assignment]
        samples[node] += finished
    order = {stage: place for place, stage in enumerate(trial._planner.graph.stages)}
    return [
        Stage(
            output=node.stage.output,
            name=" + ".join(part.stage.name for part in (node, node.mirror) if part),
            microseconds=spent[node] / samples[node] * 1e6,
            runs_on="workers" if node.kernel else "one thread",
            is_decoder=node.parent is None,
        )
        for node in sorted(+samples, key=lambda node: order[node.stage])
    ]


def rates_by_resolution(trial: Loader, seconds: float) -> dict[int, float]:
    """Empty unless one crop decoder sets the size and only built-in stages, which follow it, come after."""
    plan = trial._planner.plan()
    decoders = [node.stage.operation for node in plan.nodes if isinstance(node.kernel, ResizedCropRGBImageDecoder)]
    if len(decoders) != 1 or any(node.code for node in plan.nodes):
        return {}
    decoder: Any = decoders[0]
    original, rates = decoder.output_size, {}
    try:
        for side in _RESOLUTIONS:
            decoder.output_size = (side, side)
            rates[side] = rate(trial, seconds / len(_RESOLUTIONS))
    except Error:  # A later stage needs the size that it was given.
        return {}
    finally:
        decoder.output_size = original
    return rates


def transfer_rate(trial: Loader) -> float | None:
    """What the bus allows for the bytes that cross it, or None if none do."""
    crossing = [node for node in trial._planner.plan().nodes if node.gpu and node.before.device.type == "cpu"]
    if not crossing:
        return None
    size = sum(int(np.prod(node.before.shape)) * node.before.dtype.itemsize for node in crossing)
    device, repeats = crossing[0].after.device, 8
    with torch.cuda.device(device):
        source = torch.empty(64 << 20, dtype=torch.uint8, pin_memory=True)
        target = source.to(device)
        started = time.perf_counter()
        for _ in range(repeats):
            target.copy_(source, non_blocking=True)
        torch.cuda.synchronize(device)
    return repeats * len(source) / (time.perf_counter() - started) / max(size, 1)
