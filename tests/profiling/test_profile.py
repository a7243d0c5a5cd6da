"""Each bottleneck is made on purpose, many times worse than the next, so that no machine's speed decides."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from ffcv_pipeline import Loader, imagenet_loader, profile
from ffcv_pipeline.errors import ConfigError
from ffcv_pipeline.fields import NDArrayField
from ffcv_pipeline.fields.decoders import CenterCropRGBImageDecoder
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.profiling.verdict import conclude
from ffcv_pipeline.transforms import RandomResizedCrop
from tests.loader.making import augmenting, samples
from tests.support.operations import Calls
from tests.support.pictures import picture, write_images, write_samples
from tests.support.stored import AS_IMAGES, encode, write_jpegs


def run(loader, model=None):
    return profile(loader, model, seconds=1, quiet=True)


def command(*arguments):
    arguments = [sys.executable, "-m", "ffcv_pipeline", "profile", *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True)


@pytest.fixture(scope="module")
def decoding(tmp_path_factory):
    jpeg = encode(picture(0, 900, 900), restart=0)
    path = write_jpegs(tmp_path_factory.mktemp("profile") / "f", [(jpeg, 900, 900)] * 16)
    pipelines = {"image": [CenterCropRGBImageDecoder((32, 32), 1)]}
    return run(Loader(path, 4, num_workers=1, pipelines=pipelines, custom_fields=AS_IMAGES))


def test_decoding(decoding):
    assert decoding.bottleneck == "decoding" and "restart markers" in str(decoding)
    assert ("more workers" in str(decoding)) == (decoding.machine.usable_cores > 1)
    assert decoding.epoch_seconds == 16 / decoding.cached_images_per_second
    assert list(decoding.by_resolution) == [160, 192, 224, 256] and 1 in decoding.by_workers


def test_a_users_stage(image_file):
    report = run(augmenting(image_file, 8, Calls(lambda batch: time.sleep(0.08) or batch)))
    assert report.bottleneck == "Calls" and "more workers will not help" in str(report)
    stages = {stage.name: stage for stage in report.stages}
    assert list(stages) == ["RandomResizedCropRGBImageDecoder + RandomHorizontalFlip", "Calls", "IntDecoder", "Squeeze"]
    assert stages["Calls"].microseconds >= 10_000 and report.cached_images_per_second <= 105


def test_a_built_in_stage(image_file):
    report = run(augmenting(image_file, 4, RandomResizedCrop((0.5, 1), (1, 1), 1000)))
    assert report.bottleneck == "RandomResizedCrop"


def test_the_model(image_file):
    class Slow(torch.nn.Sequential):
        def forward(self, images):
            time.sleep(0.4)
            return super().forward(images)

    model = Slow(torch.nn.BatchNorm2d(3))
    report = run(imagenet_loader(image_file, batch_size=8, resolution=16, device="cpu"), model)
    assert report.bottleneck == "model" and report.epoch_seconds >= 48 / 20
    assert model[0].num_batches_tracked == 0 and model[0].weight.grad is None


def test_storage(tmp_path):
    """Each sample is 12 MB to read, and one pixel to decode."""
    path = write_images(tmp_path / "f", [np.zeros((2000, 2000, 3), np.uint8)] * 16)
    pipelines = {"image": [CenterCropRGBImageDecoder((1, 1), 0.0001)]}
    with path.open("rb") as file:
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    report = run(Loader(path, 256, order=OrderOption.RANDOM, pipelines=pipelines))
    if report.storage.cached_share in (None, 1):
        pytest.skip("this file system cannot drop a file from memory, or cannot say so")
    assert report.bottleneck == "storage" and "only the first epoch" in str(report) and "500 1 90" in str(report)
    cramped = conclude(replace(report, machine=replace(report.machine, memory_bytes=10**6)))
    assert "quasi-random" in str(cramped) and "only the first epoch" not in str(cramped)


def test_transfer(decoding):
    """With no GPU to slow down, the verdict is given the figure that a slow bus would measure."""
    rate = decoding.cached_images_per_second
    assert conclude(replace(decoding, transfer_images_per_second=rate * 1.05)).bottleneck == "transfer"
    assert conclude(replace(decoding, transfer_images_per_second=rate * 5)).bottleneck == "decoding"


def test_the_loader_is_left_as_it_was(image_file, capsys):
    loader, twin = augmenting(image_file, os_cache=False), augmenting(image_file)
    report = profile(loader, seconds=0.5)
    assert report.verdict in capsys.readouterr().out
    assert samples(loader) == samples(twin)
    with pytest.raises(ConfigError, match="no samples"):
        profile(augmenting(image_file, indices=[]))


def test_the_command(image_file, tmp_path):
    options = "--resolution", 32, "--batch-size", 64, "--workers", 1, "--model", "resnet18", "--seconds", 1
    done = command(image_file, *options, "--json", "--plot", tmp_path / "out.png")
    report = json.loads(done.stdout)
    assert report["bottleneck"] in report["limits"] and report["images_per_second"] > 0 and "model" in report["limits"]
    assert report["workers"] == 1 and "NormalizeImage" in [stage["name"] for stage in report["stages"]]
    assert Image.open(tmp_path / "out.png").size == (1100, 700)


def test_the_command_without_images_and_with_a_wrong_model(tmp_path):
    path = write_samples(tmp_path / "f", {"tokens": NDArrayField(np.int32, 8)}, [(np.arange(8),)])
    assert "is the bottleneck" in command(path, "--seconds", 0.3).stdout
    done = command(path, "--model", "resnet5")
    assert done.returncode == 1 and "resnet50" in done.stderr and "Traceback" not in done.stderr
