"""The torch datasets that are known, by their exact classes: what they hold, and how they read it."""

import copy
import io
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import ExifTags, Image
from torch.utils.data import ConcatDataset, Subset

from ...errors import SampleError
from ...fields import RGBImageField
from ...fields.base import BuiltinField
from ...fields.tied import TiedField
from ...fields.type_ids import inherits
from ...format.layout import MODE_RAW
from ...lazy_image import open_image, open_rgb
from ...reader import Reader
from ...sources.in_place.dataset import InPlaceDataset
from ...sources.in_place.images import ImageList
from ...sources.listing import Extent, Names, Size

_USE_OPEN_IMAGE = "open its images with ffcv_pipeline.open_image in place of PIL.Image.open"


class Obstacle(Exception):
    """What keeps a loader from being compiled, as a clause, and what would gain most, as an instruction."""

    def __init__(self, cause: str, advice: str = _USE_OPEN_IMAGE) -> None:
        super().__init__(cause, advice)
        self.cause, self.advice = cause, advice


class Leaf(ABC):
    """A dataset that holds samples itself, as it stands at the start of an epoch.

    Attributes:
        image_place: That of the image in a sample's tuple.
    """

    image_place = 0

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.transform, self.target_transform = dataset, dataset.transform, dataset.target_transform

    @abstractmethod
    def sample(self, index: int, image: Any, stored: Sequence[Any]) -> tuple[Any, ...]:
        """What `dataset[index]` gives, from the transformed image and the values of any other stored fields."""

    @abstractmethod
    def opening_lazily(self) -> Any:
        """A dataset like this one, whose transform gets the images of `open_image`."""


class FolderLeaf(Leaf):
    """torchvision's. Its `samples` are pairs of a path and a target."""

    def __init__(self, dataset: Any, samples: Any) -> None:
        super().__init__(dataset)
        try:
            self.paths, self._targets = [path for path, _ in samples], [target for _, target in samples]
        except (TypeError, ValueError):
            raise Obstacle(
                f"the samples of the {type(dataset).__name__} are not pairs of a path and a target"
            ) from None

    def sample(self, index: int, image: Any, stored: Sequence[Any]) -> tuple[Any, ...]:
        target = self._targets[index]
        return image, target if self.target_transform is None else self.target_transform(target)

    def opening_lazily(self) -> Any:
        dataset = copy.copy(self.dataset)
        dataset.loader = open_rgb
        return dataset


class TimmLeaf(FolderLeaf):
    def sample(self, index: int, image: Any, stored: Sequence[Any]) -> tuple[Any, ...]:
        return (image, -1) if self._targets[index] is None else super().sample(index, image, stored)

    def opening_lazily(self) -> Any:
        return _LazyTimmDataset(self.dataset)


class ReaderLeaf(Leaf):
    def __init__(self, reader: Reader) -> None:
        super().__init__(reader)
        if reader.transform is None:
            raise Obstacle("the Reader has no transform", "give it transform=, or use ffcv_pipeline.Loader")
        self.image_place = reader.image_place
        self._target_place = 0 if reader.target_transform is None else reader.target_place
        self.image_name = reader.field_names[reader.image_place]

    def check_fields(self) -> None:
        for name, field in self.dataset.handlers.items():
            is_builtin = isinstance(field, BuiltinField) and inherits(field, "get_decoder_class")
            if not is_builtin or (name != self.image_name and isinstance(field, RGBImageField | TiedField)):
                cause = f"the Reader's field {name!r} is a {type(field).__name__}"
                raise Obstacle(cause, "use ffcv_pipeline.Loader, which has decoders for such fields")

    def sample(self, index: int, image: Any, stored: Sequence[Any]) -> tuple[Any, ...]:
        values = [*stored[: self.image_place], image, *stored[self.image_place :]]
        if self.target_transform is not None:
            values[self._target_place] = self.target_transform(values[self._target_place])
        return tuple(values)

    def opening_lazily(self) -> Any:
        reader = copy.copy(self.dataset)
        reader.__class__ = _LazyReader
        return reader


def _class(module: str, name: str) -> Any:
    """A module that the user has not imported has made none of their objects."""
    return getattr(sys.modules.get(module), name, None)


def leaf_of(dataset: Any) -> Leaf:
    cls, name = type(dataset), type(dataset).__name__
    folders = _class("torchvision.datasets", "ImageFolder"), _class("torchvision.datasets", "ImageNet")
    timm_dataset = _class("timm.data.dataset", "ImageDataset")
    if cls is Reader:
        return ReaderLeaf(dataset)
    if cls in folders:
        module = sys.modules["torchvision.datasets.folder"]
        is_default = dataset.loader is module.default_loader and sys.modules["torchvision"].get_image_backend() == "PIL"
        if not (is_default or dataset.loader is module.pil_loader or dataset.loader is open_image):
            raise Obstacle(f"the {name} has a loader of its own", "leave out loader= if it only opens the image as RGB")
        return FolderLeaf(dataset, dataset.samples)
    if cls is timm_dataset:
        if type(dataset.reader) is not _class("timm.data.readers.reader_image_folder", "ReaderImageFolder"):
            cause = f"timm's {type(dataset.reader).__name__} does not read a folder"
            raise Obstacle(cause, "use ffcv_pipeline's Reader, which also reads tars")
        if dataset.load_bytes or dataset.input_img_mode != "RGB":
            raise Obstacle("the ImageDataset does not convert its images to RGB", 'give it input_img_mode="RGB"')
        return TimmLeaf(dataset, dataset.reader.samples)
    known = (Reader, Subset, ConcatDataset, *folders, timm_dataset)
    if parent := next((base for base in cls.__mro__ if base in known), None):
        cause = f"{name} is a subclass of {parent.__name__}, and may behave differently"
        raise Obstacle(cause, f"use {parent.__name__} itself, or ffcv_pipeline.open_image to open the images")
    raise Obstacle(f"{name} is not a dataset that ffcv_pipeline knows")


def members_of(dataset: Any) -> list[Any]:
    """The datasets inside any Subsets and ConcatDatasets, each once."""
    if type(dataset) is Subset:
        return members_of(dataset.dataset)
    if type(dataset) is ConcatDataset:
        return list({id(member): member for part in dataset.datasets for member in members_of(part)}.values())
    return [dataset]


def sample_ids(dataset: Any, first_ids: dict[int, int]) -> np.ndarray:
    """The id of each of the dataset's samples, given the first id of each member by its `id()`."""
    if type(dataset) is Subset:
        try:
            return sample_ids(dataset.dataset, first_ids)[np.asarray(dataset.indices, np.int64).reshape(len(dataset))]
        except (IndexError, TypeError, ValueError, RuntimeError):
            raise Obstacle("a Subset has indices that its dataset does not have", "correct them") from None
    if type(dataset) is ConcatDataset:
        parts = [sample_ids(part, first_ids) for part in dataset.datasets]
        if np.cumsum(list(map(len, parts))).tolist() != list(dataset.cumulative_sizes):
            raise Obstacle("a part of the ConcatDataset has changed its length", "make the ConcatDataset again")
        return np.concatenate(parts)
    return first_ids[id(dataset)] + np.arange(len(dataset))


def opening_lazily(dataset: Any) -> Any:
    """The dataset, or a copy of it in which the known members use `open_image`."""
    if type(dataset) is Subset:
        inner = opening_lazily(dataset.dataset)
        return dataset if inner is dataset.dataset else Subset(inner, dataset.indices)
    if type(dataset) is ConcatDataset:
        joined = copy.copy(dataset)
        joined.datasets = list(map(opening_lazily, dataset.datasets))
        return (
            dataset if all(new is old for new, old in zip(joined.datasets, dataset.datasets, strict=True)) else joined
        )
    try:
        leaf = leaf_of(dataset)
    except Obstacle:
        return dataset
    return dataset if leaf.transform is None else leaf.opening_lazily()


def reader_of_paths(paths: Sequence[Any]) -> Reader:
    try:
        texts = list(map(os.fsdecode, paths))
    except TypeError:
        raise Obstacle("the dataset's samples are not paths", "put paths in its samples") from None
    changed = os.path.getmtime(texts[0]) if os.path.exists(texts[0]) else None
    images = ImageList(
        f"the dataset of {texts[0]}",
        Names(Names.pack(texts)),
        lambda sample_id: Extent(texts[sample_id]),
        texts.__getitem__,
        _PillowDecoding(),
        settings={"folder": os.getcwd(), "changed": changed},  # Cached sizes are those of these very files.
    )
    return Reader(InPlaceDataset(images))


class _PillowDecoding:
    """As `Image.open(file).convert("RGB")`, which ignores EXIF orientation and drops transparency."""

    upright = False

    def is_turned(self, sample_id: int, data: bytes, stored: Size) -> bool:
        return False

    def size(self, sample_id: int, data: bytes) -> Size:
        return self._read(data, lambda image: (image.height, image.width))

    def decode(self, sample_id: int, data: bytes) -> np.ndarray:
        return self._read(data, lambda image: np.asarray(image.convert("RGB")))

    def _read(self, data: bytes, get: Callable[[Image.Image], Any]) -> Any:
        try:
            return get(Image.open(io.BytesIO(data)))
        except Exception as error:  # The dataset itself is then asked for the sample, and raises what it would.
            raise SampleError(str(error)) from error


class _LazyTimmDataset:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __getattr__(self, name: str) -> Any:
        """A `worker_init_fn` may look at the dataset."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        dataset = self._dataset
        path, target = dataset.reader.samples[index]
        try:
            image = dataset.transform(open_rgb(path))
        except OSError:
            return dataset[index]  # timm skips a file that it cannot read.
        if target is None:
            return image, -1
        return image, target if dataset.target_transform is None else dataset.target_transform(target)


class _LazyReader(Reader):
    def _open_image(self, sample_id: int, sample: Any, column: Any) -> Image.Image:
        row = sample.rows[column.name][0]
        data = b"" if row["mode"] == MODE_RAW else sample.value(row["data_ptr"]).tobytes()
        if data.startswith(b"\xff\xd8"):
            image = open_image(data)
            is_as_stored = image.getexif().get(ExifTags.Base.Orientation, 1) == 1 and image.mode in ("RGB", "L")
            if is_as_stored and image.size == (row["width"], row["height"]):
                return image.convert("RGB")
        return super()._open_image(sample_id, sample, column)
