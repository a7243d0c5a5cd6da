"""Torch modules as stages."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..errors import PipelineError
from ..format.column import Column
from ..pipeline import State
from ..pipeline.context import Context
from ..pipeline.stage import Stage, running_user_code
from ..pipeline.state import require_tensor
from ..pipeline.steps import BatchStep, Step
from .callables import checks

__all__ = ["ModuleWrapper"]


class ModuleWrapper(Stage):
    """Call `module` on the whole batch. A `torch.nn.Module` in a pipeline is wrapped in this by itself.

    For a random transform, use PerSample.
    """

    fills_memory = False

    def __init__(self, module: Callable[[Any], Any]) -> None:
        self.module = module

    def bind(self, state: State, column: Column) -> Step:
        require_tensor(state)
        module, check_input = self.module, checks.input_check(self.module)

        def call(batch: Any, context: Context) -> Any:
            check_input(batch, context.host.warn)
            with running_user_code(context, {}):
                result = module(batch)
            if result is None:
                raise PipelineError("it returned None. Return the batch")
            return result

        output = replace(state, jit_mode=False, is_guess=True)
        warning, hidden = checks.about_randomness(module), checks.about_motion(self, module)
        return BatchStep(output, call, runs_user_code=True, warning=warning, hides_motion=hidden)
