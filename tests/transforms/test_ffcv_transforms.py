"""FFCV's transforms: the deterministic ones against FFCV itself, the random ones against their definitions."""

import importlib

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as F

from ffcv_pipeline import transforms as T
from ffcv_pipeline.fields import IntField, RGBImageField
from tests.support.pictures import write_samples
from tests.transforms.helpers import array_file, box_of, distance, epoch, noise, repeated, torchvision

KINDS = [("u1", 3), ("u1", 1), ("f4", 3), ("i2", 4)]


def deterministic_batch(package, path):
    t = importlib.import_module(f"{package}.transforms")
    decoders = importlib.import_module(f"{package}.fields.decoders")
    image, label = decoders.SimpleRGBImageDecoder, decoders.IntDecoder
    mean, std = np.array([120.0, 110, 100]), np.array([60.0, 50, 70])
    poison = t.Poison(noise((8, 8, 3))[::-1], np.linspace(0, 1, 64).reshape(8, 8), [3, 0], (20, 240))
    pipelines = {
        "a": [image(), t.RandomHorizontalFlip(1.0), t.NormalizeImage(mean, std, np.float32), t.ToTensor()],
        "b": [image(), t.NormalizeImage(mean, std, np.float16), t.ToTensor(), t.View(torch.float16), t.ToTorchImage()],
        "c": [image(), poison, t.ToTensor(), t.ToTorchImage(channels_last=False), t.Convert(torch.float32)],
        "d": [image(), t.Cutout(8, (1, 2, 3)), t.RandomTranslate(0), t.ToTensor(), t.ToDevice(torch.device("cpu"))],
        "label": [label(), t.ReplaceLabel([2, 1], 77), t.ToTensor(), t.Squeeze()],
    }
    [batch] = importlib.import_module(package).Loader(str(path), 4, num_workers=1, pipelines=pipelines)
    return batch


def test_deterministic_stages_match_ffcv(ffcv, tmp_path):
    fields = {**{name: RGBImageField() for name in "abcd"}, "label": IntField()}
    samples = [(*[image] * 4, index) for index, image in enumerate(noise((4, 8, 8, 3)))]
    path = write_samples(tmp_path / "a.ffcv", fields, samples)
    compiler = importlib.import_module("ffcv.pipeline.compiler").Compiler
    compiler.set_enabled(False)  # The same code as plain Python, which spares a long compilation.
    try:
        theirs = deterministic_batch("ffcv", path)
    finally:
        compiler.set_enabled(True)
    for ours, expected in zip(deterministic_batch("ffcv_pipeline", path), theirs, strict=True):
        torch.testing.assert_close(ours, expected, rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize(("dtype", "channels"), KINDS)
def test_translate_gives_every_shift(tmp_path, dtype, channels):
    image = noise((5, 6, channels), dtype)
    padded = np.pad(image, ((2, 2), (2, 2), (0, 0)), constant_values=7)
    results = repeated(array_file(tmp_path / "a.ffcv", [image]), 300, T.RandomTranslate(2, (7, 7, 7)))
    expected = {padded[y : y + 5, x : x + 6].tobytes() for y in range(5) for x in range(5)}
    assert {result.tobytes() for result in results} == expected


@pytest.mark.parametrize(("dtype", "channels"), KINDS)
def test_cutout_gives_every_square(tmp_path, dtype, channels):
    image, fill = noise((5, 6, channels), dtype, low=10), np.arange(channels)
    results = repeated(array_file(tmp_path / "a.ffcv", [image]), 200, T.Cutout(3, fill))
    masks = (results == fill).all(axis=3)
    assert (results == np.where(masks[..., None], fill, image)).all()
    assert {box_of(mask) for mask in masks} == {(y, x, 3, 3) for y in range(3) for x in range(4)}


@pytest.mark.parametrize(("dtype", "channels"), KINDS)
def test_poison(tmp_path, dtype, channels):
    images, alpha = noise((3, 5, 6, channels), dtype), np.linspace(0, 1, 30).reshape(5, 6)
    results = epoch(array_file(tmp_path / "a.ffcv", images), [T.Poison(images[2], alpha, {1}, (9, 200))])
    assert (results[::2] == images[::2]).all()
    assert distance(results[1], (images[1] + alpha[..., None] * (images[2] - 1.0 * images[1])).clip(9, 200)) < 1


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize(
    ("cls", "function"),
    [
        (T.RandomBrightness, F.adjust_brightness),
        (T.RandomContrast, F.adjust_contrast),
        (T.RandomSaturation, F.adjust_saturation),
    ],
)
def test_colour_factors_are_uniform(tmp_path, dtype, cls, function):
    image, factors = noise((9, 9, 3)), np.linspace(0.4, 1.6, 241)
    expected = np.stack([torchvision(function, image, factor) for factor in factors]).astype(np.float32)
    results = repeated(array_file(tmp_path / "a.ffcv", [image.astype(dtype)]), 300, cls(0.6, p=1))
    errors = np.abs(results[:, None] - expected).max(axis=(2, 3, 4))
    assert errors.min(axis=1).max() <= 2  # One level, and one more for the gap between the factors tried.
    quantiles = np.quantile(factors[errors.argmin(axis=1)], [0, 0.25, 0.5, 0.75, 1])
    assert quantiles == pytest.approx([0.4, 0.7, 1, 1.3, 1.6], abs=0.1)


def test_random_resized_crop_takes_over_a_flip(tmp_path):
    image = noise((8, 8, 3))
    path = array_file(tmp_path / "a.ffcv", [image])
    results = repeated(path, 300, T.RandomResizedCrop((0.25, 0.25), (1, 1), 4), T.RandomHorizontalFlip(1))
    expected = {image[y : y + 4, x : x + 4][:, ::-1].tobytes() for y in range(5) for x in range(5)}
    assert {result.tobytes() for result in results} == expected
