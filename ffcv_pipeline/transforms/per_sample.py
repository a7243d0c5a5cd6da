"""Any torch callable as a stage that draws for each sample."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.utils._pytree import tree_leaves, tree_map

from ..errors import PipelineError
from ..format.column import Column
from ..pipeline import State, arguments
from ..pipeline.context import Context
from ..pipeline.stage import Stage
from ..pipeline.steps import BatchStep, Step
from .callables import checks, generators, process
from .callables.global_random import uses_global_random

__all__ = ["PerSample"]

# Kept from epoch to epoch, but not on the stage, which is only a description and may be pickled.
_HELPERS: WeakKeyDictionary[Stage, process.Helper] = WeakKeyDictionary()
os.register_at_fork(after_in_child=_HELPERS.clear)
_LAST_READ: WeakKeyDictionary[Stage, tuple[int, bool]] = WeakKeyDictionary()  # A transform's id, and the finding.


class PerSample(Stage):
    """Call `transform` on each sample's tensor, with a seed that is made from the loader's and the sample's position.

    The result is the same for any workers, batch size or ranks, and your own random state is left as it is. If the
    transform draws from `random` or `np.random`, a copy of it runs in a helper process. Either way it runs on one
    thread, so a built-in stage or a SampleStage is much faster.
    """

    fills_memory = False

    def __init__(self, transform: Callable[[Any], Any]) -> None:
        if not callable(transform) or isinstance(transform, type):
            raise arguments.refuse(self, "transform", transform, "a callable, such as v2.RandomRotation(10)")
        self.transform = transform

    def bind(self, state: State, column: Column) -> Step:
        return per_sample_step(self, self.transform, state, column, keeps_batch_axis=False)


def per_sample_step(
    stage: Stage, transform: Callable[[Any], Any], state: State, column: Column, *, keeps_batch_axis: bool
) -> Step:
    """With `keeps_batch_axis`, the transform gets batches of one sample."""
    check_input, call_each = checks.input_check(transform, state), seeded_caller(stage, transform, column)

    def call(batch: Any, context: Context) -> Any:
        check_input(batch)
        samples = [batch[slot : slot + 1] for slot in range(len(batch))] if keeps_batch_axis else list(batch)
        results = call_each(samples, context.draws.bits().tolist())
        return tree_map(lambda *values: _stacked(values, batch, keeps_batch_axis), *results)

    output = replace(state, jit_mode=False, is_guess=True)
    return BatchStep(output, call, runs_user_code=True, hides_motion=checks.hidden_motion(stage, transform))


def seeded_caller(
    stage: Stage, transform: Callable[[Any], Any], column: Column
) -> Callable[[list[Any], list[int]], list[Any]]:
    """A function of inputs and their seeds, which calls the transform without touching any global generator here."""
    # Images at their own sizes are bound one by one, and reading the code for each would take longer than loading it.
    if column.sample is None or stage not in _LAST_READ or _LAST_READ[stage][0] != id(transform):
        _LAST_READ[stage] = id(transform), uses_global_random(transform)
    if not _LAST_READ[stage][1]:
        return partial(generators.call_each, transform)
    return partial(_HELPERS.setdefault(stage, process.Helper()).call_each, process.pickled(transform))


def _stacked(values: tuple[Any, ...], batch: Any, have_batch_axis: bool) -> torch.Tensor:
    if strays := [value for value in values if not isinstance(value, torch.Tensor | int | float)]:
        raise PipelineError(f"its transform returned {type(strays[0]).__name__}. Make it return a tensor")
    tensors = [torch.as_tensor(value).as_subclass(torch.Tensor) for value in tree_leaves(values)]
    if len(shapes := sorted({tuple(tensor.shape) for tensor in tensors})) > 1:
        raise PipelineError(
            f"its transform returned the shapes {shapes[0]} and {shapes[1]} in one batch. End it with a resize"
        )
    # Kornia answers one image with a batch of one.
    is_batch_of_one = shapes[0][:1] == (1,) and (have_batch_axis or batch.ndim == len(shapes[0]) == 4)
    result = torch.cat(tensors) if is_batch_of_one else torch.stack(tensors)
    keeps_layout = isinstance(batch, torch.Tensor) and batch.ndim == result.ndim == 4 and not batch.is_contiguous()
    return result.contiguous(memory_format=torch.channels_last) if keeps_layout else result
