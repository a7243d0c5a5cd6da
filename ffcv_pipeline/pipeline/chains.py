"""Steps made of other steps, where the samples of a batch take different routes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..errors import PipelineError
from ..format.column import Column
from ..kernels.chain import CHAIN, LINK, run_chain
from . import geometry
from .context import Context
from .program import Call, Place
from .stage import Stage, binds_directly
from .state import State
from .steps import KernelStep, Step


class Leg(NamedTuple):
    """A call for some of a batch's `samples`. `slots` are their rows in the call's parameters."""

    call: Call
    samples: np.ndarray
    slots: np.ndarray
    before: State | None  # A decoder has no input.
    after: State


@dataclass(frozen=True, eq=False)
class ChainStep(KernelStep):
    """`legs` lists what is done to a batch. Each sample takes those that name it, in their order."""

    legs: Callable[[Context], list[Leg]] = field(kw_only=True)

    def prepare(self, context: Context) -> Call:
        legs, parameters = self.legs(context), np.zeros(len(context.ids), CHAIN)
        counts, room = parameters["count"], parameters["room"]
        for leg in legs:
            counts[leg.samples] += 1
        parameters["first"] = np.cumsum(counts) - counts
        links, free = np.zeros(counts.sum(), LINK), parameters["first"].copy()
        owners = np.empty(len(links), np.int64)
        for number, (call, samples, slots, before, after) in enumerate(legs):
            source, target, at = _place(before), _place(after), free[samples]
            constants = (0, 0) if call.constants is None else (call.constants.ctypes.data, call.constants.nbytes)
            links["step"][at] = call.kernel.address, source, target, call.parameters.ctypes.data, *constants
            links["slot"][at], owners[at] = slots, number
            room[samples] = np.maximum(room[samples], source.size * (at > parameters["first"][samples]))
            free[samples] += 1

        def recover(slot: int, result: int) -> object:
            """As it refers to the legs, it also keeps their parameters alive for as long as the program."""
            at = parameters["first"][slot] + parameters["failed"][slot]
            inner = legs[owners[at]].call.recover
            assert inner is not None
            return inner(int(links["slot"][at]), result)

        return Call(run_chain, parameters, links, recover)


def _place(state: State | None) -> Place:
    return Place() if state is None else Place.of_sample(0, state.shape, np.dtype(state.dtype))


def bind_all(stages: Sequence[Stage], state: State, column: Column) -> list[KernelStep]:
    """The steps of stages that follow each other inside another stage."""
    steps: list[KernelStep] = []
    for stage in stages:
        name = type(stage).__name__
        try:
            step = stage.bind(steps[-1].output if steps else state, column) if binds_directly(stage) else None
        except PipelineError as error:
            raise PipelineError(f"for its {name}, {error}") from None
        if not isinstance(step, KernelStep) or step.mixes_samples or step.reads_storage or step.rebind:
            raise PipelineError(
                f"it can hold only built-in stages and SampleStages that work on one array at a time, but has {name}"
            )
        steps.append(step)
    return steps


def route_legs(steps: Sequence[KernelStep], state: State, context: Context, samples: np.ndarray) -> list[Leg]:
    """The legs that take some `samples` of the batch from `state` through `steps`."""
    legs, slots = [], np.arange(len(samples))
    for number, step in enumerate(steps if len(samples) else ()):
        legs.append(Leg(step.prepare(_inner(context, number, samples)), samples, slots, state, step.output))
        state = step.output
    return legs


def _inner(context: Context, key: object, samples: np.ndarray | slice = slice(None)) -> Context:
    return replace(context, ids=context.ids[samples], draws=context.draws.nested(key, samples))


def choice_step(state: State, routes: Sequence[Sequence[KernelStep]], choose: Callable[[Context], np.ndarray]) -> Step:
    """Each sample takes the route whose number `choose` draws. An empty route leaves it as it is."""
    outputs = [route[-1].output if route else state for route in routes]
    if len(kinds := {f"{np.dtype(one.dtype)} of shape {tuple(one.shape)}" for one in outputs}) > 1:
        raise PipelineError(f"it would give {' or '.join(sorted(kinds))}, but a batch has one shape and type")
    steps, size = [step for route in routes for step in route], outputs[0].shape[:2]

    def groups(context: Context) -> list[tuple[Sequence[KernelStep], Context, np.ndarray]]:
        chosen = choose(context)
        return [(route, _inner(context, key), np.flatnonzero(chosen == key)) for key, route in enumerate(routes)]

    def legs(context: Context) -> list[Leg]:
        return [leg for route, inner, samples in groups(context) for leg in route_legs(route, state, inner, samples)]

    def maps(context: Context) -> np.ndarray:
        moves = [(samples, _moves(route, inner)) for route, inner, samples in groups(context)]
        longest = max(len(columns) for _, columns in moves)
        result = np.tile(geometry.window(len(context.ids), (0, 0, *size), size), (1, longest))
        for samples, columns in moves:
            for at, column in enumerate(columns):
                result[samples, at] = column[samples]
        return result

    motions = [step.motion for step in steps if step.motion]
    repeats = any(motion.repeats_pixels for motion in motions)
    return ChainStep(
        outputs[0],
        run_chain,
        legs=legs,
        runs_user_code=any(step.runs_user_code for step in steps),
        motion=geometry.Motion(maps, (size[0], size[1]), repeats) if motions else None,
        hides_motion=next((f"holds a stage that {step.hides_motion}" for step in steps if step.hides_motion), None),
        works_in_place=all(step.works_in_place for step in steps),
    )


def _moves(steps: Sequence[KernelStep], context: Context) -> list[np.ndarray]:
    """Each move of a route, for every sample of the batch."""
    maps = [step.motion.draw(_inner(context, number)) for number, step in enumerate(steps) if step.motion]
    return [column for moves in maps for column in moves.T]
