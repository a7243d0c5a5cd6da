"""Stages that apply other stages to some of the samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..format.column import Column
from ..pipeline import State, arguments
from ..pipeline.chains import bind_all, choice_step
from ..pipeline.stage import Stage
from ..pipeline.state import require_array
from ..pipeline.steps import Step

__all__ = ["RandomApply", "RandomChoice"]


class RandomApply(Stage):
    """With probability `p`, take a sample through all of `transforms`, which must keep its shape and type."""

    def __init__(self, transforms: Sequence[Stage], p: float = 0.5) -> None:
        self.transforms, self.p = _checked(self, transforms), arguments.probability(self, "p", p)

    def bind(self, state: State, column: Column) -> Step:
        require_array(state)
        steps, p = bind_all(_checked(self, self.transforms), state, column), self.p
        return choice_step(state, [[], steps], lambda context: context.draws.chance(p))


class RandomChoice(Stage):
    """Take each sample through one of `transforms`. Each is a stage or a list of stages, and all give one shape.

    Args:
        p: A weight for each. By default they are equally likely.
    """

    def __init__(self, transforms: Sequence[Stage | Sequence[Stage]], p: Sequence[float] | None = None) -> None:
        self.transforms, self.p = transforms, p
        self._check()

    def _check(self) -> tuple[list[list[Stage]], np.ndarray]:
        if not isinstance(self.transforms, Sequence) or not self.transforms:
            raise arguments.refuse(self, "transforms", self.transforms, "a list with at least one stage")
        routes = [_checked(self, one if isinstance(one, Sequence) else [one]) for one in self.transforms]
        weights = np.ones(len(routes)) if self.p is None else arguments.numbers(self.p)
        if weights.shape != (len(routes),) or weights.min() < 0 or not weights.any():
            raise arguments.refuse(self, "p", self.p, f"{len(routes)} weights of at least 0, not all 0")
        return routes, weights

    def bind(self, state: State, column: Column) -> Step:
        require_array(state)
        routes, weights = self._check()
        bounds = np.cumsum(weights)[:-1] / weights.sum()
        steps = [bind_all(route, state, column) for route in routes]
        return choice_step(state, steps, lambda context: bounds.searchsorted(context.draws.uniform(), "right"))


def _checked(owner: Stage, stages: Any) -> list[Stage]:
    if not isinstance(stages, Sequence) or not all(isinstance(stage, Stage) for stage in stages):
        raise arguments.refuse(owner, "transforms", stages, "a list of stages from ffcv_pipeline.transforms")
    return list(stages)
