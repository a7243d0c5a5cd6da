"""A grid of augmented samples, to check pixels and labels by eye. Private to the package."""

import math
import warnings
from typing import Any

import numpy as np
from PIL import Image

from .errors import DatasetError
from .fields import BoxesField, InstanceMasksField, IntField, KeypointsField, MaskField, RGBImageField, TextField
from .fields.decoders import RandomResizedCropRGBImageDecoder
from .fields.tied import TiedField
from .format.column import Column
from .format.masks import batch_type
from .imaging import drawing
from .loader import Loader, OrderOption
from .reader import Reader
from .transforms import RandomHorizontalFlip

_GAP = 4
_LONGEST_CAPTION = 200


def draw_grid(reader: Reader, indices: np.ndarray | None, count: int, resolution: int, seed: int) -> Image.Image:
    """From the first image field, with its annotations, captioned by its first integer field."""
    images = [name for name, field in reader.handlers.items() if isinstance(field, RGBImageField)]
    labels = [name for name, field in reader.handlers.items() if isinstance(field, IntField)]
    if not images:
        raise DatasetError(f"{reader.path} has no images to show. Its fields are {', '.join(reader.field_names)}.")
    tied = {
        name: field for name, field in reader.handlers.items() if isinstance(field, TiedField) and field.of == images[0]
    }
    pipelines: dict[str, Any] = dict.fromkeys(reader.field_names)
    pipelines |= {name: [field.get_decoder_class()()] for name, field in tied.items()}
    pipelines[images[0]] = [RandomResizedCropRGBImageDecoder((resolution, resolution)), RandomHorizontalFlip()]
    count = min(count, len(reader if indices is None else indices))
    arguments: dict[str, Any] = {"order": OrderOption.RANDOM, "seed": seed, "batches_ahead": 0, "with_indices": True}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*random order")  # That is about whole epochs, and this takes one batch.
        *outputs, ids = next(iter(Loader(reader, count, indices=indices, pipelines=pipelines, **arguments)))
    batch = dict(zip((name for name in reader.field_names if pipelines[name]), outputs, strict=True))

    columns = min(math.ceil(math.sqrt(2 * count)), count)
    width, height = resolution + _GAP, resolution + drawing.HEIGHT
    grid = Image.new("RGB", (columns * width, math.ceil(count / columns) * height), "white")
    for place, sample in enumerate(ids.tolist()):
        cell = Image.new("RGB", (resolution, height), "white")
        annotations = [(reader.columns[name], batch[name][place]) for name in tied]
        cell.paste(_annotated(batch[images[0]][place], annotations))
        name, number = _caption(reader, labels[0], sample) if labels else _untitled(reader, sample)
        cell.paste(drawing.caption(name, number, resolution), (0, resolution))
        grid.paste(cell, (place % columns * width, place // columns * height))
    return grid


def _annotated(pixels: np.ndarray, annotations: list[tuple[Column, np.ndarray]]) -> Image.Image:
    """Masks go under boxes and points."""
    picture = Image.fromarray(pixels)
    for column, value in sorted(
        annotations, key=lambda pair: not isinstance(pair[0].field, MaskField | InstanceMasksField)
    ):
        if isinstance(column.field, MaskField):
            picture = drawing.with_mask(picture, value, batch_type(column.metadata, column.field.ignore_index)[1])
        elif isinstance(column.field, InstanceMasksField):
            numbers = np.arange(1, len(value) + 1, dtype=np.int32)[:, None, None]
            picture = drawing.with_mask(picture, (value * numbers).max(axis=0, initial=0), ignore_index=-1)
        elif isinstance(column.field, BoxesField):
            drawing.draw_boxes(picture, BoxesField.unpack(value))
        else:
            drawing.draw_points(
                picture, KeypointsField.unpack(value), column.field.flip_pairs, column.metadata["group"].max()
            )
    return picture


def _untitled(reader: Reader, sample: int) -> tuple[str, str]:
    """Without a label, a sample's text serves, or else its file's name or its number."""
    texts = [column for column in reader.columns.values() if isinstance(column.field, TextField)]
    text = reader[sample][reader.field_names.index(texts[0].name)] if texts else ""
    if not text and (name := reader.dataset.names[sample]) != str(sample):
        text = name.rpartition("/")[2]
    return (" ".join(text[:_LONGEST_CAPTION].split()), "") if text else ("sample", f" {sample}")


def _caption(reader: Reader, field_name: str, sample: int) -> tuple[str, str]:
    label = int(reader.columns[field_name].metadata[sample])
    names = reader.class_names or ()
    return (names[label], f" ({label})") if 0 <= label < len(names) else ("label", f" {label}")
