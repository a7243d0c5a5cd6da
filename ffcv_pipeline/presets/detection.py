"""torchvision's detection recipes in one call."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..cuda import default_device
from ..errors import ConfigError, DatasetError
from ..fields import BoxesField, InstanceMasksField, KeypointsField
from ..fields.decoders import SimpleRGBImageDecoder
from ..loader import Loader, OrderOption
from ..loader.epoch_iterator import EpochIterator
from ..pipeline import PipelineSpec, arguments
from ..reader import Reader, open_for_preset
from ..sources.opening import is_source
from ..transforms import (
    ColorJitter,
    NormalizeImage,
    RandomBrightness,
    RandomChoice,
    RandomContrast,
    RandomCrop,
    RandomHorizontalFlip,
    RandomIoUCrop,
    RandomSaturation,
    RandomShortestSize,
    RandomZoomOut,
    Resize,
    ScaleJitter,
    ToDevice,
    ToTensor,
    ToTorchImage,
)
from ..transforms.detection import RandomChannelPermutation
from .outputs import ordered_outputs
from .predictions import coco_results, map_to_source
from .targets import NumberedBoxesDecoder, SourceDecoder, SplitBoxes, SplitKeypoints

_RESOLUTIONS = {"flip": 800, "multiscale": 800, "lsj": 1024, "ssd": 300}
_LONGER_SIDE = 1333 / 800
_SCALES = [side / 800 for side in range(480, 801, 32)]
_MEAN_COLOUR = (123, 117, 104)
_KINDS = {"boxes": BoxesField, "instances": InstanceMasksField, "keypoints": KeypointsField}
_Dicts = Sequence[Mapping[str, Any]]


class DetectionLoader(Loader):
    """What `detection_loader` returns: a Loader whose batches are `(images, targets)`, with the way back."""

    _fields: dict[str, str]  # The name of the field of each kind that it loads, in the order of the outputs.

    def __iter__(self) -> EpochIterator:
        return _TargetIterator(self, list(self._fields))

    def to_source(self, predictions: _Dicts, targets: _Dicts) -> list[dict[str, Any]]:
        """A model's `predictions` for a batch, in the pixels of the source's images. `targets` are that batch's.

        Each image gets a dict on the CPU with its `image_id`, a list of `category_ids`, and the prediction's own
        entries. Masks become bool of shape (objects, height, width).
        """
        if len(predictions) != len(targets) or not all({"boxes", "labels"} <= set(one) for one in predictions):
            raise ConfigError(
                f"Give one prediction for each of the batch's {len(targets)} targets, as a dict with boxes and labels. "
                "torchvision's models return those after model.eval()."
            )
        pairs = self.reader.handlers[self._fields["keypoints"]].flip_pairs if "keypoints" in self._fields else ()
        return [
            map_to_source(prediction, target, self.reader.category_ids, pairs)
            for prediction, target in zip(predictions, targets, strict=True)
        ]

    def to_coco(self, predictions: _Dicts, targets: _Dicts) -> list[dict[str, Any]]:
        """As `to_source` for `predictions` and `targets`, but as COCO's results, for JSON or pycocotools' `loadRes`."""
        return [result for mapped in self.to_source(predictions, targets) for result in coco_results(mapped)]


class _TargetIterator(EpochIterator):
    def __init__(self, loader: Loader, kinds: list[str]) -> None:
        super().__init__(loader)
        self._kinds = kinds

    def __next__(self) -> tuple[Any, ...]:
        batch, *rest = super().__next__()
        outputs, (sources, *more) = dict(zip(self._kinds, rest, strict=False)), rest[len(self._kinds) :]
        images, targets = [], []
        for slot, ((height, width), source) in enumerate(sources):
            boxes, labels, *objects = outputs["boxes"][slot]
            target = {"boxes": boxes, "labels": labels}
            if "instances" in outputs:
                target["masks"] = outputs["instances"][slot][:, :height, :width]
            if "keypoints" in outputs:
                target["keypoints"] = outputs["keypoints"][slot][objects[0]]
            images.append(batch[slot, :, :height, :width])
            targets.append(target | source)
        return images, targets, *more


def detection_loader(
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Reader,
    train: bool = True,
    batch_size: int = 2,
    resolution: int | None = None,
    device: torch.device | str | int | None = None,
    *,
    recipe: str = "flip",
    annotations: str | Sequence[str] | None = None,
    **loader_arguments: Any,
) -> DetectionLoader:
    """Yields `(images, targets)` as torchvision's detectors take them: a list of images from 0 to 1, and one of dicts.

    A target has `boxes`, `labels` and `image_id`, and `masks` and `keypoints` where the data has them.

    Args:
        source: As `imagenet_loader`'s path. It must have boxes.
        train: The recipe's augmentations, in random order, without a last short batch. Otherwise every image is only
            resized, and comes exactly once, in order.
        batch_size: For one rank.
        resolution: The shorter side for "flip" and "multiscale" (800 by default), and both sides for "lsj" (1024) and
            "ssd" (300).
        device: By default this rank's GPU, or the CPU if there is none.
        recipe: "flip", "multiscale", "lsj" (large-scale jitter) or "ssd".
        annotations: Those to load, of "boxes", "instances" and "keypoints", as a list or with commas. By default all.
        loader_arguments: Any of Loader's but `pipelines`, and Reader's options for a source.
    """
    if "pipelines" in loader_arguments:
        raise ConfigError("detection_loader builds the pipelines itself. To give your own, use Loader.")
    if not isinstance(recipe, str) or recipe not in _RESOLUTIONS:
        raise arguments.refuse("detection_loader", "recipe", recipe, f"one of {', '.join(map(repr, _RESOLUTIONS))}")
    side = _RESOLUTIONS[recipe] if resolution is None else resolution
    stages = _stages(recipe, arguments.whole_number("detection_loader", "resolution", side, 1), train)
    if device is None:
        device = "auto" if loader_arguments.get("distributed") == "auto" else default_device()
    wanted = None if annotations is None else _kinds(annotations)
    reader = _open(source, train, wanted, loader_arguments)
    fields = _find_fields(reader, wanted)

    image, boxes = reader.handlers[fields["boxes"]].of, reader.handlers[fields["boxes"]]
    ending = [ToTensor(), ToDevice(device)]
    by_kind: dict[str, list[Any]] = {
        # torchvision refuses a box without an area.
        "boxes": [NumberedBoxesDecoder(boxes.min_size or 0.01), SplitBoxes(reader, fields.get("keypoints"))],
        "instances": [],
        "keypoints": [SplitKeypoints()],
    }
    outputs = {
        image: [SimpleRGBImageDecoder(), *stages, *ending, ToTorchImage(), NormalizeImage(0, 255, torch.float32)]
    }
    outputs |= {name: [*by_kind[kind], *ending] for kind, name in fields.items()}
    pipelines = ordered_outputs(reader, outputs)
    pipelines["way back to the source"] = PipelineSpec(image, SourceDecoder(reader))
    defaults: dict[str, Any] = {"order": OrderOption.RANDOM} if train else {"drop_last": False, "pad": False}
    loader = DetectionLoader(reader, batch_size, pipelines=pipelines, **defaults | loader_arguments)
    loader._fields = fields
    return loader


def _stages(recipe: str, side: int, train: bool) -> list[Any]:
    longest = side if recipe == "lsj" else round(side * _LONGER_SIDE)
    if not train:
        return [Resize((side, side)) if recipe == "ssd" else RandomShortestSize(side, longest)]
    if recipe == "lsj":
        return [
            ScaleJitter((side, side)),
            RandomCrop(side, pad_if_needed=True, fill=_MEAN_COLOUR),
            RandomHorizontalFlip(),
        ]
    if recipe == "ssd":
        return [
            RandomZoomOut(_MEAN_COLOUR),
            RandomIoUCrop(),
            RandomHorizontalFlip(),
            Resize((side, side)),
            *_ssd_colours(),
        ]
    sides = [max(round(side * scale), 1) for scale in _SCALES] if recipe == "multiscale" else side
    return [RandomShortestSize(sides, longest), RandomHorizontalFlip()]


def _ssd_colours() -> list[Any]:
    """torchvision's RandomPhotometricDistort: each change has even chances, and so has contrast of coming last."""
    others = [RandomSaturation(0.5), ColorJitter(hue=0.05, p=0.5)]
    orders = [[RandomContrast(0.5), *others], [*others, RandomContrast(0.5)]]
    return [RandomBrightness(0.125), RandomChoice(orders), RandomChannelPermutation(0.5)]


def _kinds(given: Any) -> list[str]:
    names = given.split(",") if isinstance(given, str) else given
    if not isinstance(names, Sequence) or not all(str(name).strip() in _KINDS for name in names):
        raise arguments.refuse("detection_loader", "annotations", given, f"some of {', '.join(_KINDS)}")
    return [kind for kind in _KINDS if kind == "boxes" or kind in map(str.strip, names)]


def _open(source: Any, train: bool, wanted: list[str] | None, given: dict[str, Any]) -> Reader:
    """Takes Reader's options out of `given`. A source gives a mask for each object only if it is asked for them."""
    if isinstance(source, Reader) or not is_source(source):
        return open_for_preset(source, train, given)
    again = dict(given)
    if wanted:
        given["annotations"] = wanted
    reader = open_for_preset(source, train, given)
    if not wanted and {"boxes", "mask"} <= set(reader.field_names):
        kinds = [kind for kind in _KINDS if kind == "instances" or kind in reader.field_names]
        return open_for_preset(source, train, again | {"annotations": kinds})
    return reader


def _find_fields(reader: Reader, wanted: list[str] | None) -> dict[str, str]:
    """The first field of boxes, and the first of each other kind that is tied to the same image."""
    found: dict[str, str] = {}
    for kind in wanted or _KINDS:
        names = [name for name, field in reader.handlers.items() if isinstance(field, _KINDS[kind])]
        if found:
            image = reader.handlers[found["boxes"]].of
            names = [name for name in names if reader.handlers[name].of == image]
            names = [name for name in names if getattr(reader.handlers[name], "boxes", None) in (None, found["boxes"])]
        if names:
            found[kind] = names[0]
        elif wanted or kind == "boxes":
            raise DatasetError(
                f"detection_loader needs {kind}, but {reader.path} has only {', '.join(reader.field_names)}. Give it a "
                f"dataset in the format of COCO, YOLO or Pascal VOC, or a file with a {_KINDS[kind].__name__}, "
                "as `ffcv-pipeline write --annotations boxes,instances` makes."
            )
    return found
