"""Steps: what a stage becomes once it is bound to its input. They are frozen, and made anew for each epoch."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..kernels.sample import SampleKernel
from .context import Context
from .geometry import Motion
from .program import Call, Instruction, Place, Program
from .state import State

# Fills in each sample's zeroed record of a kernel's parameters. It may return constants for this batch alone.
Draw = Callable[[np.ndarray, Context], np.ndarray | None]


class Sizing(NamedTuple):
    """For a decoder whose output has another height and width from batch to batch.

    `choose` gives a batch's, and is told its bucket if it has one. `step_for` gives the decoder's step for that size.
    """

    choose: Callable[[Context, tuple[int, int] | None], tuple[int, int]]
    step_for: "Callable[[tuple[int, int]], Step]"


@dataclass(frozen=True, eq=False)
class Step:
    """
    Attributes:
        output: What the result looks like.
        reads_storage: Whether it needs the samples' stored bytes.
        other_fields: The fields beside its own whose bytes it needs.
        sizing: If it is set, `output` is only an example, and the loader plans again for each size.
        runs_user_code: Whether its Python may take any time, so that it must not run inside `next()`.
        motion: Where it moves the pixels, if it does.
        hides_motion: Why masks, boxes and keypoints cannot follow it. It continues a sentence after "which".
        shared: What steps of other pipelines need to know of this one.
        rebind: Given the `shared` of every step in the plan, returns the step to use in place of this one.
    """

    output: State
    _: KW_ONLY
    reads_storage: bool = False
    other_fields: tuple[str, ...] = ()
    sizing: Sizing | None = None
    runs_user_code: bool = False
    motion: Motion | None = None
    hides_motion: str | None = None
    shared: object = None
    rebind: "Callable[[Sequence[object]], Step] | None" = None

    def apply(self, batch: Any, context: Context) -> Any:
        """The result for a whole batch. A decoder's batch is the sample ids."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class BatchStep(Step):
    """A function of the whole batch, which runs on the batch thread.

    A view takes only microseconds and starts nothing on a device, so `next()` may do it. With `uses_workers`, the
    function hands most of its work to them, as a timed `Program`.
    """

    function: Callable[[Any, Context], Any]
    is_view: bool = False
    uses_workers: bool = False

    def apply(self, batch: Any, context: Context) -> Any:
        return self.function(batch, context)


@dataclass(frozen=True, eq=False)
class KernelStep(Step):
    """A draw for the batch, and a kernel that the workers run on each sample.

    Attributes:
        constants: Bytes that the kernel gets with every sample.
        recover: Called as `recover(parameters, context, slot, result)` if the kernel gives up on a sample. See `Call`.
        mixes_samples: Then `draw` finds the finished input in `context.batch`, and may point into it.
        works_in_place: The kernel also takes one image as both source and target.
        absorbs: Kernels whose work this one can do as it goes, because its parameters include theirs.
    """

    kernel: SampleKernel
    draw: Draw | None = None
    constants: np.ndarray | None = None
    _: KW_ONLY
    recover: Callable[[np.ndarray, Context, int, int], object] | None = None
    mixes_samples: bool = False
    works_in_place: bool = False
    absorbs: tuple[SampleKernel, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "output", replace(self.output, jit_mode=True))  # Kernels write arrays.

    def prepare(self, context: Context) -> Call:
        parameters = np.zeros(len(context.ids), self.kernel.parameters)
        drawn = self.draw(parameters, context) if self.draw else None
        recover = partial(self.recover, parameters, context) if self.recover else None
        return Call(self.kernel, parameters, self.constants if drawn is None else drawn, recover)

    def apply(self, batch: Any, context: Context) -> np.ndarray:
        """The kernel trusts the shape that the step was bound to, so the batch must have it."""
        source = None if self.reads_storage else np.ascontiguousarray(batch)
        result = np.empty((len(batch), *self.output.shape), self.output.dtype)
        call = self.prepare(replace(context, batch=source))
        places = Place() if source is None else Place.of_batch(source), Place.of_batch(result)
        program = Program([Instruction(call, *places)], len(batch), (source, result))
        context.host.run(program)
        if program.failure:
            raise program.failure[1]
        return result
