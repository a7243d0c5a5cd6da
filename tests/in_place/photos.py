"""Small folders of photos, and loaders for them."""

import io

import numpy as np
from PIL import ExifTags, Image

from ffcv_pipeline import Loader
from ffcv_pipeline.fields.decoders import RandomResizedCropRGBImageDecoder
from ffcv_pipeline.loader import OrderOption
from tests.sources.layouts import put
from tests.support.pictures import picture


def encoded(number, kind="JPEG", mode="RGB", orientation=1, size=None, **options):
    exif, data = Image.Exif(), io.BytesIO()
    if orientation != 1:
        exif[ExifTags.Base.Orientation] = orientation
    pixels = picture(number, *(size or (40 + number % 7 * 5, 70 - number % 5 * 4)))
    Image.fromarray(pixels).convert(mode).save(data, kind, exif=exif, **options)
    return data.getvalue()


def class_folders(root, count=24, **options):
    for number in range(count):
        put(root / f"{'abc'[number % 3]}/{number:02}.jpg", encoded(number, **options))
    return root


def loading(source, batch_size=5, **arguments):
    pipelines = {"image": [RandomResizedCropRGBImageDecoder((24, 24))]}
    defaults = {"pipelines": pipelines, "order": OrderOption.RANDOM, "seed": 1, "num_workers": 2, "drop_last": False}
    return Loader(source, batch_size, **defaults | arguments)


def epoch(loader):
    """Each output of all the batches, joined."""
    return [np.concatenate([np.asarray(one) for one in output]) for output in zip(*loader, strict=True)]


def same(first, second):
    return all(
        np.array_equal(one, other, equal_nan=one.dtype.kind == "f") for one, other in zip(first, second, strict=True)
    )


def decibels(first, second):
    return 10 * np.log10(255**2 / max(np.mean((first.astype(float) - second) ** 2), 1e-9))
