"""Any torch callable as a stage that draws for each sample."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from ..errors import PipelineError
from ..format.column import Column
from ..pipeline import State, arguments
from ..pipeline.context import Context
from ..pipeline.stage import Stage
from ..pipeline.state import require_tensor
from ..pipeline.steps import BatchStep, Step
from .callables import checks
from .callables.generators import PythonGenerators, TorchGenerators

__all__ = ["PerSample"]

_SAMPLES_TO_WATCH = 256  # A transform that leaves `random` and `np.random` alone this long is taken not to use them.


class PerSample(Stage):
    """Call `transform` on each sample's tensor, with a seed that is made from the loader's and the sample's position.

    The result is the same for any workers, batch size or ranks, and your own random state is left as it is. It runs on
    one thread, so a built-in stage or a SampleStage is much faster.
    """

    fills_memory = False

    def __init__(self, transform: Callable[[Any], Any]) -> None:
        if not callable(transform) or isinstance(transform, type):
            raise arguments.refuse(self, "transform", transform, "a callable, such as v2.RandomRotation(10)")
        self.transform = transform

    def bind(self, state: State, column: Column) -> Step:
        require_tensor(state)
        output, hidden = replace(state, jit_mode=False, is_guess=True), checks.about_motion(self, self.transform)
        return BatchStep(output, _EachSample(self.transform), runs_user_code=True, hides_motion=hidden)


class _EachSample:
    """One epoch's calls."""

    def __init__(self, transform: Callable[[Any], Any]) -> None:
        self._transform, self._check_input = transform, checks.input_check(transform)
        self._python, self._samples_seen = PythonGenerators(), 0

    def __call__(self, batch: Any, context: Context) -> Any:
        self._check_input(batch, context.host.warn)
        borrows = self._python.were_used or self._samples_seen < _SAMPLES_TO_WATCH
        self._samples_seen += len(batch)
        results = []
        with ExitStack() as stack:
            if borrows:
                stack.enter_context(context.host.caller_held())
                stack.enter_context(self._python.borrowed())
            generators = TorchGenerators()
            for sample, seed in zip(batch, context.draws.bits().tolist(), strict=True):
                generators.seed(seed)
                with generators, self._python.seeded(seed) if borrows else nullcontext():
                    results.append(self._transform(sample))
        return tree_map(lambda *values: _stacked(values, batch), *results)


def _stacked(values: tuple[Any, ...], batch: torch.Tensor) -> torch.Tensor:
    if strays := [value for value in values if not isinstance(value, torch.Tensor | int | float)]:
        raise PipelineError(f"its transform returned {type(strays[0]).__name__}. Make it return a tensor")
    tensors = [torch.as_tensor(value).as_subclass(torch.Tensor) for value in tree_leaves(values)]
    if len(shapes := sorted({tuple(tensor.shape) for tensor in tensors})) > 1:
        raise PipelineError(
            f"its transform returned the shapes {shapes[0]} and {shapes[1]} in one batch. End it with a resize"
        )
    # Kornia answers one image with a batch of one.
    is_batch_of_one = batch.ndim == 4 and len(shapes[0]) == 4 and shapes[0][0] == 1
    result = torch.cat(tensors) if is_batch_of_one else torch.stack(tensors)
    keeps_layout = batch.ndim == result.ndim == 4 and not batch.is_contiguous()
    return result.contiguous(memory_format=torch.channels_last) if keeps_layout else result
