"""A grid of augmented samples, to check pixels and labels by eye. Private to the package."""

import math
import os

from PIL import Image, ImageDraw, ImageFont

from .errors import DatasetError
from .fields import IntField, RGBImageField
from .fields.decoders import RandomResizedCropRGBImageDecoder
from .loader import Loader, OrderOption
from .reader import Reader
from .transforms import RandomHorizontalFlip

_CAPTION_HEIGHT = 20
_GAP = 4


def draw_grid(path: str | os.PathLike[str], count: int, resolution: int, seed: int) -> Image.Image:
    """From the file's first image field, captioned by its first integer field."""
    reader = Reader(path)
    images = [name for name, field in reader.handlers.items() if isinstance(field, RGBImageField)]
    labels = [name for name, field in reader.handlers.items() if isinstance(field, IntField)]
    if not images:
        raise DatasetError(f"{reader.path} has no images to show. Its fields are {', '.join(reader.field_names)}.")
    pipelines = dict.fromkeys(reader.field_names)
    pipelines[images[0]] = [RandomResizedCropRGBImageDecoder((resolution, resolution)), RandomHorizontalFlip()]
    count = min(count, len(reader))
    arguments = {"order": OrderOption.RANDOM, "seed": seed, "batches_ahead": 0, "with_indices": True}
    crops, ids = next(iter(Loader(reader, count, pipelines=pipelines, **arguments)))  # type: ignore[arg-type]

    columns = min(math.ceil(math.sqrt(2 * count)), count)
    width, height = resolution + _GAP, resolution + _CAPTION_HEIGHT
    grid = Image.new("RGB", (columns * width, math.ceil(count / columns) * height), "white")
    for place, (crop, sample) in enumerate(zip(crops, ids.tolist(), strict=True)):
        cell = Image.new("RGB", (resolution, height), "white")
        cell.paste(Image.fromarray(crop))
        caption = _caption(reader, labels[0], sample) if labels else f"sample {sample}"
        ImageDraw.Draw(cell).text((2, resolution + 2), caption, "black", ImageFont.load_default(13))
        grid.paste(cell, (place % columns * width, place // columns * height))
    return grid


def _caption(reader: Reader, field_name: str, sample: int) -> str:
    label = int(reader.metadata[f"f{reader.field_names.index(field_name)}"][sample])
    names = reader.class_names or ()
    return f"{names[label]} ({label})" if 0 <= label < len(names) else f"label {label}"
