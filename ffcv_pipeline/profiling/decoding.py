"""Decoding on the CPU beside decoding on the GPU."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from ..errors import Error
from ..loader.cursor import Position
from ..loader.engine.epoch import run_epoch
from ..loader.engine.resources import Resources
from ..loader.gpu.placement import is_packing
from ..pipeline.context import Context
from ..pipeline.steps import Draw
from .rates import Trial, rate_with_workers
from .report import Decoding


def decodes_on_gpu(trial: Trial) -> bool:
    return any(map(is_packing, trial.plan().nodes))


def gpu_obstacle(trial: Trial) -> str | None:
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
    plan = replace(Trial(spec, trial.code).plan(), for_sample=None)  # It already suits the first sample.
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
