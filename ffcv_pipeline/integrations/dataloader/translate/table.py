"""The table of the transforms that are known, and the assembly of a pipeline from their stages."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from .... import transforms as T
from ....errors import ConfigError, PipelineError
from ....fields.decoders import RandomResizedCropRGBImageDecoder, SimpleRGBImageDecoder
from ....format.column import Column
from ....loader.folding import fold
from ....pipeline import State, arguments
from ....pipeline.chains import bind_all
from ....pipeline.stage import Stage
from . import timm_rules, torchvision_rules
from .builder import Builder, Mismatch, Rule, Untranslatable
from .stages import LARGE_SIZE, EachSizeDecoder, ErasePlanes, ToPlanes

MakeStages = Callable[[Any], Stage | Sequence[Stage]]


def _sequential(builder: Builder, given: Any) -> None:
    for transform in given:
        builder.add(transform)


# By the module and the name of a class. A module that the user has not imported has made none of their objects.
_RULES: dict[str, dict[str, Rule]] = {
    "torch.nn": {"Sequential": _sequential, "Identity": lambda builder, given: None},
    **torchvision_rules.RULES,
    **timm_rules.RULES,
}
_REGISTERED: dict[type, MakeStages] = {}
_TRIAL_SHAPES = (*LARGE_SIZE, 3), (3 * LARGE_SIZE[1], LARGE_SIZE[0], 3)


class Translation(NamedTuple):
    """`stages` is a pipeline for images. `size` is that of its results, or None if it depends on the image's.

    `sample_type` is the class of what the transform gives for one image.
    """

    stages: list[Stage]
    size: tuple[int, int] | None
    sample_type: type


def register_transform(cls: type, make_stages: MakeStages | None = None) -> Any:
    """Let DataLoader compile transforms of exactly the class `cls`. Without `make_stages`, this is a decorator for it.

    `make_stages(transform)` returns a stage or a list of stages that do the same to uint8 RGB arrays of height x width
    x 3: built-in ones, or your own SampleStage. It is called at the start of each epoch.
    """
    if not isinstance(cls, type):
        raise arguments.refuse("register_transform", "cls", cls, "the transform's class")
    if make_stages is None:
        return partial(register_transform, cls)
    if not callable(make_stages):
        raise arguments.refuse("register_transform", "make_stages", make_stages, "a function of the transform")
    _REGISTERED[cls] = make_stages
    return make_stages


def translate(transform: Any, source: Literal["pil", "tensor"] = "pil") -> Translation:
    """The pipeline whose batches are those that torch collates from `transform`. Raises Untranslatable if none is.

    `source` is what the dataset gives the transform: an RGB PIL image, or a uint8 tensor with its channels first.
    """
    known = {
        cls: rule
        for module, rules in _RULES.items()
        for name, rule in rules.items()
        if (cls := getattr(sys.modules.get(module), name, None))
    }
    builder = Builder(source, partial(_visit, known))
    if transform is not None:
        builder.add(transform)
    if builder.is_pil:
        raise Untranslatable(transform, "gives PIL images, not tensors")
    stages = _geometry_first(builder.stages)
    count, size = _until_one_size(stages)
    table = builder.table()
    return Translation(
        [
            *_decoding([stage for stage, _ in stages], count, size),
            ToPlanes(table),
            *(ErasePlanes(*eraser) for eraser in builder.erasers),
            T.ToTensor(),
            *([T.View(table.dtype)] if table.dtype == torch.bfloat16 else []),
        ],
        size,
        type(builder.ramp),
    )


def _visit(known: dict[type, Rule], builder: Builder, transform: Any) -> None:
    cls = type(transform)
    if cls in _REGISTERED:
        made = _REGISTERED[cls](transform)
        for stage in made if isinstance(made, Sequence) else [made]:
            if not isinstance(stage, Stage):
                raise TypeError(
                    f"The function registered for {cls.__name__} returned {stage!r:.80}. Return a stage from "
                    "ffcv_pipeline.transforms, a SampleStage, or a list of those."
                )
            builder.on_uint8(stage)
    elif cls not in known:
        if parent := next((base for base in cls.__mro__ if base in known or base in _REGISTERED), None):
            raise Mismatch(f"is a subclass of {parent.__name__}, and may behave differently")
        raise Mismatch("is not a transform that ffcv_pipeline knows")
    elif any(vars(transform).get(name) for name in ("forward", "transform", "_forward_hooks", "_forward_pre_hooks")):
        raise Mismatch("has a hook, or a method that was replaced")
    else:
        known[cls](builder, transform)


def _geometry_first(stages: list[tuple[Stage, Any]]) -> list[tuple[Stage, Any]]:
    """Move flips and Grayscale from the front to behind a resize, which can then be done while decoding."""
    flips, resizes = (T.RandomHorizontalFlip, T.RandomVerticalFlip), (T.Resize, T.RandomResizedCrop)
    early = next((at for at, (stage, _) in enumerate(stages) if type(stage) not in (*flips, T.Grayscale)), 0)
    if not early or type(stages[early][0]) not in resizes:
        return stages
    end = early + 1
    is_grey = all(type(stage) is T.Grayscale for stage, _ in stages[:early])
    crop = stages[end][0] if end < len(stages) else None
    if is_grey and type(crop) is T.CenterCrop and not crop.fill.any():
        end += 1  # A flip would move such a crop by a pixel.
    return [*stages[early:end], *stages[:early], *stages[end:]]


def _until_one_size(stages: list[tuple[Stage, Any]]) -> tuple[int, tuple[int, int] | None]:
    """How many stages it takes for all images to have one size, and the size at the end. It also tries every stage."""
    states = [State(True, torch.device("cpu"), shape, np.dtype(np.uint8)) for shape in _TRIAL_SHAPES]
    column, count = Column("", None, np.empty(0)), 0
    for stage, transform in stages:
        count += len(states) > 1
        try:
            given = replace(column, sample=0 if len(states) > 1 else None)
            states = [bind_all([stage], state, given)[0].output for state in states]
        except (ConfigError, PipelineError) as error:
            raise Untranslatable(transform, f"cannot run on the workers ({error})") from None
        if states[0].shape[2:] != (3,) or states[0].dtype != np.uint8:
            raise Untranslatable(transform, "has a stage that does not give uint8 RGB")
        states = states[:1] if states[0].shape == states[-1].shape else states
    return count, (states[0].shape[0], states[0].shape[1]) if len(states) == 1 else None


def _decoding(stages: list[Stage], count: int, size: tuple[int, int] | None) -> list[Stage]:
    """The decoder, which does the first `count` stages if they give one size, and then the other stages."""
    if size is None:
        return [SimpleRGBImageDecoder(), *stages]
    first: Any = stages[0]
    if type(first) is T.RandomResizedCrop:
        crop = arguments.size(first, "size", first.size), first.scale, first.ratio
        return [RandomResizedCropRGBImageDecoder(*crop, interpolation=first.interpolation), *stages[1:]]
    if folded := fold(SimpleRGBImageDecoder(), stages):
        return [folded, *stages[len(folded.stages) - 1 :]]
    return [EachSizeDecoder(stages[:count]), *stages[count:]]
