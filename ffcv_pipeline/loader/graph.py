"""From the `pipelines` argument to a tree of stages for each field."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..errors import PipelineError
from ..fields import RGBImageField
from ..fields.decoders import BucketRGBImageDecoder, GeometryDecoder, SimpleRGBImageDecoder
from ..fields.tied import TiedField
from ..pipeline import Operation, PipelineSpec, dtypes
from ..pipeline.stage import Stage
from ..reader import Reader
from ..transforms import ModuleWrapper, NormalizeImage, ToDevice, ToTensor, ToTorchImage
from ..transforms.detection import MISPLACED, DetectionStage
from .buckets import Buckets
from .composing import ComposedDecoder, compose
from .folding import FoldedDecoder, fold

EXAMPLE_HEADING = "A pipeline that works:"
_IMAGE_EXAMPLE = (
    "[RandomResizedCropRGBImageDecoder((224, 224)), RandomHorizontalFlip(), ToTensor(), ToDevice(device), "
    "ToTorchImage(), NormalizeImage(mean, std, np.float32)]"
)


@dataclass(frozen=True, eq=False)
class Placement:
    """One stage where it stands in one pipeline. A decoder has no parent and is number 0."""

    operation: Operation
    given: object  # What the user wrote, which for a module is not the operation.
    output: str
    number: int
    field_name: str
    parent: "Placement | None" = None
    tie: "Tie | None" = None  # For a decoder that follows an image.

    @property
    def key(self) -> tuple[str, int]:
        """What its draws are keyed by."""
        return self.output, self.number

    def lineage(self) -> "list[Placement]":
        """From the decoder to here."""
        return [*(self.parent.lineage() if self.parent else ()), self]

    @property
    def name(self) -> str:
        if isinstance(self.operation, ComposedDecoder):
            return " + ".join(type(stage).__name__ for stage in self.operation.stages[1:])
        return type(self.given).__name__

    def __str__(self) -> str:
        return f"stage {self.number} ({self.name}) of the pipeline for {self.output!r}"


class Tie(NamedTuple):
    """The name of an image field, and the last stage of one of its pipelines if it is loaded at all."""

    image: str
    view: Placement | None


class Pipeline(tuple[Any, ...]):
    """One output's stages, from its decoder on."""

    @property
    def operations(self) -> "Pipeline":
        """FFCV's name for them."""
        return self


class Graph:
    """`placements` lists parents before their children. `outputs` has each output's last stage, in a batch's order."""

    def __init__(self, reader: Reader, pipelines: Mapping[str, Any]) -> None:
        if not isinstance(pipelines, Mapping):
            raise PipelineError("pipelines must map each output's name to its list of stages: {'image': [...]}")
        self._reader = reader
        self.placements: list[Placement] = []
        every = {**dict.fromkeys(reader.field_names, ()), **pipelines}
        specs = {name: self._as_spec(name, given) for name, given in every.items() if given is not None}
        if not specs:
            raise PipelineError("Every field's pipeline is None, so a batch would be empty. Keep at least one.")
        self._specs = specs
        self._sources = [spec.source for spec in specs.values()]

        last: dict[str, Placement] = {}
        after_view: dict[str, list[Placement]] = {}  # The annotations of each further view of an image.
        while waiting := [name for name in specs if name not in last]:
            ready = [name for name in waiting if self._has_source(specs[name])]
            if not ready:
                raise PipelineError(
                    f"The source of {waiting[0]!r}, {specs[waiting[0]].source!r}, is no stage of another pipeline. "
                    "Give a field's name, or the very object that stands in that pipeline."
                )
            if leaders := [name for name in ready if not self._image_followed(specs[name])]:
                last |= {name: self._add(name, specs[name]) for name in leaders}
            else:
                last |= {name: self._add_follower(name, last, after_view) for name in ready}
        extra = [one for annotations in after_view.values() for one in annotations]
        self.outputs = [
            one for name in specs for one in [last[name]] * (last[name] not in extra) + after_view.get(name, [])
        ]
        for name, spec in specs.items():
            if not isinstance(spec.source, str) and len(self._placements_of(spec.source)) > 1:
                raise PipelineError(f"The source of {name!r} stands in several places. Use one object for each.")

    def replacing(self, old: object, new: object) -> "Graph":
        """The same pipelines with one stage exchanged, wherever it stands."""

        def swap(given: Any) -> Any:
            return new if given is old else given

        specs = {
            name: PipelineSpec(swap(spec.source), swap(spec.decoder), list(map(swap, spec.transforms)))
            for name, spec in self._specs.items()
        }
        return Graph(self._reader, dict.fromkeys(self._reader.field_names) | specs)

    def unmixed(self, name: str) -> "Graph":
        """Only one field's pipeline, as far as a sample does not yet depend on the others of its batch."""
        spec = self._specs.get(name) or PipelineSpec(name)
        stages = itertools.takewhile(lambda one: not (isinstance(one, Stage) and one.mixes_samples), spec.transforms)
        only = {name: PipelineSpec(spec.source, spec.decoder, list(stages))}
        return Graph(self._reader, dict.fromkeys(self._reader.field_names) | only)

    def pipelines(self) -> dict[str, Pipeline]:
        in_order = sorted(self.placements, key=lambda placement: placement.number)
        stages: list[tuple[str, object]] = [
            (one.output, stage)
            for one in in_order
            if isinstance(one.operation, FoldedDecoder | ComposedDecoder)
            for stage in one.operation.stages[:-1]
        ]
        stages += [(one.output, one.given) for one in in_order]
        names = [one.output for one in self.outputs]
        return {name: Pipeline(stage for output, stage in stages if output == name) for name in names}

    def buckets(self) -> Buckets | None:
        """Those of the first BucketRGBImageDecoder, as its attributes are now. They decide what a batch holds."""
        for one in self.placements:
            if isinstance(one.operation, BucketRGBImageDecoder):
                return Buckets(self._reader.columns[one.field_name], one.operation.buckets)
        return None

    def example(self, field_name: str) -> str:
        """An annotation's comes with its image's, which it must be able to follow. Empty if it was just refused."""
        handler, image = self._reader.handlers[field_name], image_of(self._reader, field_name)
        decoder, spec = handler.get_decoder_class(), self._specs.get(field_name)
        ending = ", ToTensor(), ToDevice(device)" if getattr(handler, "yields_tensors", True) else ""
        shown = {field_name: f"[{decoder.__name__}(){ending}]"}
        if image or isinstance(handler, RGBImageField):
            shown = {image: _IMAGE_EXAMPLE, **shown} if image else {field_name: _IMAGE_EXAMPLE}
        elif spec and ending and (spec.decoder is None or type(spec.decoder) is decoder):
            given = [type(stage) for stage in spec.transforms if type(stage) is not decoder]
            if given in ([], [ToTensor], [ToTensor, ToDevice]):
                return ""
        entries = ", ".join(f"{name!r}: {stages}" for name, stages in shown.items())
        return f"{EXAMPLE_HEADING}\n    pipelines={{{entries}}}"

    def _as_spec(self, name: str, given: Any) -> PipelineSpec:
        if not isinstance(given, PipelineSpec):
            if not isinstance(given, Sequence) or isinstance(given, str):
                raise PipelineError(f"The pipeline for {name!r} is {given!r}. Give a list, a PipelineSpec or None.")
            given = PipelineSpec(name, transforms=given)
        if isinstance(given.source, str) and given.source not in self._reader.handlers:
            raise PipelineError(
                f"There is a pipeline for {given.source!r}, but the fields of {self._reader.path} are "
                f"{', '.join(map(repr, self._reader.field_names))}. For an extra output, use PipelineSpec(field, ...)."
            )
        return PipelineSpec(given.source, given.decoder, given.transforms)  # The user's own list may change later.

    def _placements_of(self, given: object) -> list[Placement]:
        return [placement for placement in self.placements if placement.given is given]

    def _has_source(self, spec: PipelineSpec) -> bool:
        return isinstance(spec.source, str) or bool(self._placements_of(spec.source))

    def _image_followed(self, spec: PipelineSpec) -> str | None:
        """The image field whose geometry this pipeline needs, if any."""
        if not isinstance(spec.source, str):
            return None
        return spec.source if _geometry_decoder(spec) else image_of(self._reader, spec.source)

    def _add_follower(self, name: str, last: dict[str, Placement], after_view: dict[str, list[Placement]]) -> Placement:
        """A tied field's own pipeline is added once for each view of its image. Any other follows one view."""
        spec, image = self._specs[name], str(self._image_followed(self._specs[name]))
        views = {output: one for output, one in last.items() if one.field_name == image and not one.lineage()[0].tie}
        if name == spec.source and (further := [view for view in views if view != image]):
            for view in further:
                after_view.setdefault(view, []).append(self._add(f"{name} of {view}", spec, Tie(image, views[view])))
            return self._add(name, spec, Tie(image, views[image])) if image in views else after_view[further[0]][-1]
        chosen = getattr(_geometry_decoder(spec), "of", None) or (next(iter(views)) if len(views) == 1 else image)
        if chosen not in views and (views or chosen != image):
            raise PipelineError(
                f"The pipeline for {name!r} would follow {chosen!r}, but the outputs of the field {image!r} are "
                f"{', '.join(map(repr, views)) or 'none'}. Name one, as in GeometryDecoder(of=...)."
            )
        return self._add(name, spec, Tie(image, views.get(chosen)))

    def _add(self, output: str, spec: PipelineSpec, tie: Tie | None = None) -> Placement:
        if isinstance(spec.source, str):
            field_name, parent, numbered = spec.source, None, list(enumerate(self._with_decoder(spec.source, spec)))
        elif spec.decoder is None:
            parent = self._placements_of(spec.source)[0]
            field_name, numbered = parent.field_name, list(enumerate(spec.transforms, 1))
        else:
            raise PipelineError(f"The pipeline for {output!r} continues from a stage, so it cannot have a decoder.")
        cropping = self._cropping_decoder([given for _, given in numbered]) if parent is None else None
        for number, given in self._normalising_early(numbered[len(cropping.stages) - 1 :] if cropping else numbered):
            operation = ModuleWrapper(given) if isinstance(given, torch.nn.Module) else given
            if parent is None:
                placement = Placement(cropping or operation, given, output, number, field_name, None, tie)
            else:
                placement = Placement(operation, given, output, number, field_name, parent)
            self._check(placement)
            self.placements.append(parent := placement)
        assert parent is not None
        return parent

    def _cropping_decoder(self, stages: list[Any]) -> FoldedDecoder | ComposedDecoder | None:
        """The result of a stage that another pipeline continues from must exist, so folding ends there."""
        if type(stages[0]) is not SimpleRGBImageDecoder:
            return None
        end = next((at + 1 for at, stage in enumerate(stages) if self._is_source(stage)), len(stages))
        return compose(stages[0], stages[1:end], self._reader) or fold(stages[0], stages[1:end])

    def _with_decoder(self, field_name: str, spec: PipelineSpec) -> list[Any]:
        handler = self._reader.handlers[field_name]
        default, ending = handler.get_decoder_class(), [ToTensor()] if getattr(handler, "yields_tensors", True) else []
        if spec.decoder is not None:
            return [spec.decoder, *spec.transforms]
        if spec.transforms and (isinstance(spec.transforms[0], default) or _is_decoder(spec.transforms[0])):
            return spec.transforms
        try:
            return [default(), *(spec.transforms or ending)]
        except TypeError as error:
            raise PipelineError(
                f"The decoder of {field_name!r}, {default.__name__}, needs arguments ({error}). Start the pipeline "
                "with one."
            ) from error

    def _check(self, placement: Placement) -> None:
        if isinstance(placement.given, type):
            problem = f"it is the class {placement.given.__name__}. Make one: {placement.given.__name__}(...)"
        elif not isinstance(placement.operation, Operation):
            problem = "it is neither an ffcv_pipeline Operation nor a torch module. Wrap a function in ModuleWrapper"
        elif placement.parent and _is_decoder(placement.operation):
            problem = "a decoder must come first"
        elif isinstance(placement.operation, DetectionStage):  # Or the decoder's complaint about sizes would hide this.
            raise PipelineError(f"Cannot use {placement}: {MISPLACED}.")
        else:
            return
        raise PipelineError(f"Cannot use {placement}: {problem}. {self.example(placement.field_name)}")

    def _normalising_early(self, numbered: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
        """Move NormalizeImage ahead of ToTensor when only views lie between, so that the workers do it."""
        for place, (_, given) in enumerate(numbered):
            if type(given) is NormalizeImage and dtypes.in_numpy(given.dtype) and not self._is_source(given):
                views = list(itertools.takewhile(lambda item: self._is_view(item[1]), reversed(numbered[:place])))
                if views and type(views[-1][1]) is ToTensor:
                    numbered.insert(place - len(views), numbered.pop(place))
        return numbered

    def _is_view(self, given: object) -> bool:
        stays = type(given) is ToDevice and str(given.device).startswith("cpu")
        return (stays or type(given) in (ToTensor, ToTorchImage)) and not self._is_source(given)

    def _is_source(self, given: object) -> bool:
        return any(source is given for source in self._sources)


def image_of(reader: Reader, name: str) -> str | None:
    """The field that this one is tied to, if it is."""
    field = reader.handlers[name]
    return field.of if isinstance(field, TiedField) else None


def _geometry_decoder(spec: PipelineSpec) -> GeometryDecoder | None:
    first = spec.decoder or next(iter(spec.transforms), None)
    return first if isinstance(first, GeometryDecoder) else None


def _is_decoder(operation: object) -> bool:
    return isinstance(operation, Stage) and operation.is_decoder
