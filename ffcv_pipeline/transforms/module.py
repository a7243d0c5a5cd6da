"""Torch modules as stages."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..errors import PipelineError
from ..format.column import Column
from ..pipeline import State
from ..pipeline.context import Context
from ..pipeline.stage import Stage, running_user_code
from ..pipeline.steps import BatchStep, Step
from .callables import checks
from .per_sample import per_sample_step, seeded_caller

__all__ = ["ModuleWrapper"]


class ModuleWrapper(Stage):
    """Call `module` on the whole batch. A `torch.nn.Module` in a pipeline is wrapped in this by itself.

    If it is or holds a random transform of torchvision's, it is called on each sample as a batch of one instead, and
    seeded as by PerSample. Kornia's augmentations get the whole batch, and a seed that is made from the loader's.
    """

    fills_memory = False

    def __init__(self, module: Callable[[Any], Any]) -> None:
        self.module = module

    def bind(self, state: State, column: Column) -> Step:
        module = self.module
        if checks.draws_once_a_call(module):
            return per_sample_step(self, module, state, column, keeps_batch_axis=True)
        check_input = checks.input_check(module, state)
        seeded = seeded_caller(self, module, column) if checks.is_kornia_augmentation(module) else None

        def call(batch: Any, context: Context) -> Any:
            check_input(batch)
            with running_user_code(context, {}):
                result = seeded([batch], [int(context.draws.bits()[0])])[0] if seeded else module(batch)
            if result is None:
                raise PipelineError("it returned None. Return the batch")
            return result

        output = replace(state, jit_mode=False, is_guess=True)
        return BatchStep(output, call, runs_user_code=True, hides_motion=checks.hidden_motion(self, module))
