"""Torch modules as stages."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..pipeline import Operation, State
from ..pipeline._builtin import require_tensor

__all__ = ["ModuleWrapper"]


class ModuleWrapper(Operation):
    """Call a module on the batch. A `torch.nn.Module` in a pipeline is wrapped in this by itself."""

    def __init__(self, module: Callable[[Any], Any]) -> None:
        self.module = module

    def declare_state_and_memory(self, previous_state: State) -> tuple[State, None]:
        require_tensor(previous_state)
        return replace(previous_state, jit_mode=False, _is_guess=True), None

    def generate_code(self) -> Callable[[Any, Any], Any]:
        return lambda batch, _: self.module(batch)
