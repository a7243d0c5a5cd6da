"""A step in a plan."""

from dataclasses import dataclass, field

import torch

from ..pipeline import State
from ..pipeline.steps import BatchStep, KernelStep, Step
from .graph import Placement


@dataclass(eq=False)
class Node:
    """A step, with its place among the others. `before` is the state that it was bound to."""

    placement: Placement
    step: Step
    parent: "Node | None"
    before: State
    children: list["Node"] = field(default_factory=list)
    phase: int = 0
    is_output: bool = False
    absorbed: "Node | None" = None  # The next stage, if this node's kernel does that work too, as with a flip.
    pinned_for: torch.device | None = None

    @property
    def kernel(self) -> KernelStep | None:
        return self.step if isinstance(self.step, KernelStep) else None

    @property
    def uses_workers(self) -> bool:
        return self.step.uses_workers if isinstance(self.step, BatchStep) else self.kernel is not None

    @property
    def after(self) -> State:
        return self.step.output

    @property
    def gpu(self) -> torch.device | None:
        return next((state.device for state in (self.after, self.before) if state.device.type == "cuda"), None)

    @property
    def batch_readers(self) -> int:
        """How many want this node's result as a whole batch."""
        return self.is_output + sum(
            not (child.kernel and self.kernel and child.phase == self.phase) for child in self.children
        )

    @property
    def sharing_memory(self) -> list["Node"]:
        """This kernel and those after it that paint over its result, which nothing else reads."""
        child = self.children[0] if len(self.children) == 1 and not self.batch_readers else None
        return [self, *child.sharing_memory] if child and child.kernel and child.kernel.works_in_place else [self]

    @property
    def copies_input(self) -> bool:
        """It may change its input or hand it to the caller, while another branch still needs that."""
        return not self.kernel and self.parent is not None and self.parent.batch_readers > 1

    @property
    def is_view(self) -> bool:
        return isinstance(self.step, BatchStep) and self.step.is_view and not self.copies_input
