"""The profiler on real loaders. No test depends on a timing: test_verdict.py draws verdicts from given measurements."""

import itertools
import json
import os
import time

import numpy as np
import pytest
import torch
from PIL import Image

from ffcv_pipeline import Loader, imagenet_loader, profile
from ffcv_pipeline.errors import ConfigError
from ffcv_pipeline.fields import BoxesField, InstanceMasksField, NDArrayField, RGBImageField
from ffcv_pipeline.fields.decoders import CenterCropRGBImageDecoder
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.profiling import rates
from ffcv_pipeline.profiling.rates import model_rate
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.transforms import RandomResizedCrop
from tests.loader.making import augmenting, samples
from tests.support.operations import Calls
from tests.support.pictures import picture, write_images, write_samples
from tests.support.stored import AS_IMAGES, encode, write_jpegs
from tests.training.helpers import cli


def run(loader, model=None):
    return profile(loader, model, seconds=0.1, quiet=True)


def test_the_report_describes_the_file_and_tries_other_settings(tmp_path):
    path = write_jpegs(tmp_path / "f", [(encode(picture(0, 90, 90), restart=0), 90, 90)] * 16)
    pipelines = {"image": [CenterCropRGBImageDecoder((32, 32), 1)]}
    report = run(Loader(path, 4, num_workers=1, pipelines=pipelines, custom_fields=AS_IMAGES))
    assert (report.dataset.restart_markers, report.dataset.raw_share) == (False, 0)
    assert report.epoch_seconds == 16 / report.limits[report.bottleneck]
    assert list(report.by_resolution) == [160, 192, 224, 256] and 1 in report.by_workers


def test_each_stage_is_listed_with_where_it_runs(image_file):
    report = run(augmenting(image_file, 8, RandomResizedCrop((0.5, 1), (1, 1), 16), Calls(lambda batch: batch)))
    assert [(stage.name, stage.runs_on, stage.is_decoder) for stage in report.stages] == [
        ("RandomResizedCropRGBImageDecoder + RandomHorizontalFlip", "workers", True),
        ("RandomResizedCrop", "workers", False),
        ("Calls", "one thread", False),
        ("IntDecoder", "one thread", True),
        ("Squeeze", "one thread", False),
    ]


def test_instance_masks_are_charged_the_workers_time(tmp_path, monkeypatch):
    fields = {"image": RGBImageField(), "boxes": BoxesField(), "instances": InstanceMasksField()}
    path = write_samples(tmp_path / "f", fields, [(picture(0, 9, 9), [[0, 0, 9, 9]], np.ones((1, 9, 9), bool))] * 8)
    monkeypatch.setattr(time, "perf_counter", lambda: 1.0)  # The workers have a clock of their own.
    monkeypatch.setattr(rates, "rate", lambda trial, seconds, timer: list(trial.batches(timer)))
    stages = {stage.name: stage for stage in rates.time_stages(rates.Trial.of_loader(Loader(path, 4)), 2, 1)}
    assert stages["InstanceMasksDecoder"].runs_on == "workers" and stages["InstanceMasksDecoder"].microseconds > 0


def test_time_is_charged_to_the_stage_that_spent_it(image_file, monkeypatch):
    """On a clock that stands still except in one stage."""
    now = [1.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def spend(batch):
        now[0] += 0.08
        return batch

    trial = rates.Trial.of_loader(augmenting(image_file, 8, Calls(spend), batches_ahead=0))
    stages = {stage.name: stage for stage in rates.time_stages(trial, 1, seconds=10)}
    assert stages["Calls"].microseconds == pytest.approx(10_000)
    assert rates.rate(trial, seconds=10) == pytest.approx(100)


def test_a_copy_of_the_model_is_timed(image_file, monkeypatch):
    model = torch.nn.Sequential(torch.nn.BatchNorm2d(3))
    report = run(imagenet_loader(image_file, batch_size=8, resolution=16, device="cpu"), model)
    assert report.limits["model"] == report.model_images_per_second
    assert model[0].num_batches_tracked == 0 and model[0].weight.grad is None

    passes, now = itertools.count(1), [0]
    model.register_forward_pre_hook(lambda *_: now.__setitem__(0, 0.4 * next(passes)))
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    assert model_rate(model, torch.zeros(8, 3, 4, 4), seconds=1) == pytest.approx(8 / 0.4)


def test_a_file_that_is_not_cached_has_a_storage_limit(tmp_path):
    path = write_images(tmp_path / "f", [np.zeros((1000, 1000, 3), np.uint8)] * 8)
    pipelines = {"image": [CenterCropRGBImageDecoder((1, 1), 0.0001)]}
    with path.open("rb") as file:
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    report = run(Loader(path, 8, order=OrderOption.RANDOM, pipelines=pipelines))
    assert report.storage.bytes_per_sample == pytest.approx(3e6, rel=0.01) and report.dataset.raw_share == 1
    if report.storage.cached_share in (None, 1):
        pytest.skip("this file system cannot drop a file from memory, or cannot say so")
    assert "storage" in report.limits


def test_the_loader_is_left_as_it_was(image_file, capsys):
    loader, twin = augmenting(image_file, os_cache=False), augmenting(image_file)
    report = profile(loader, seconds=0.1)
    assert report.verdict in capsys.readouterr().out
    assert samples(loader) == samples(twin)
    with pytest.raises(ConfigError, match="no samples"):
        profile(augmenting(image_file, indices=[]))


def test_the_command(image_file, tmp_path):
    options = "--resolution", 32, "--batch-size", 64, "--workers", 1, "--model", "resnet18", "--seconds", 0.1
    done = cli("profile", image_file, *options, "--json", "--plot", tmp_path / "out.png")
    report = json.loads(done.out)
    assert report["bottleneck"] in report["limits"] and report["images_per_second"] > 0 and "model" in report["limits"]
    assert report["workers"] == 1 and "NormalizeImage" in [stage["name"] for stage in report["stages"]]
    assert Image.open(tmp_path / "out.png").size == (1100, 700)


def test_the_command_without_images_and_with_a_wrong_model(tmp_path):
    path = write_samples(tmp_path / "f", {"tokens": NDArrayField(np.int32, 8)}, [(np.arange(8),)])
    assert "is the bottleneck" in cli("profile", path, "--seconds", 0.1).out
    done = cli("profile", path, "--model", "resnet5")
    assert done.status == 1 and "resnet50" in done.err and "Traceback" not in done.err


def test_a_folder_gets_the_size_and_speed_of_each_way_to_convert_it(tmp_path):
    """The sample is the whole folder here, so each size is that of the images in the file that `write` makes."""
    for number in range(8):
        (tmp_path / "pets" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(number, 300, 600)).save(tmp_path / "pets" / "ab"[number % 2] / f"{number}.jpg")
    options = "--resolution=16", "--batch-size=4", "--seconds=0.1"
    report = json.loads(cli("profile", tmp_path / "pets", *options, "--json").out)
    assert report["storage"]["file_bytes"] == sum(path.stat().st_size for path in tmp_path.rglob("*.jpg"))
    assert len(report["conversions"]) == 3 and report["storage"]["random_bytes_per_second"] > 0
    for way in report["conversions"]:
        assert cli("write", tmp_path / "pets", tmp_path / "f.ffcv", *way["options"].split(), "--workers=1").status == 0
        assert way["file_bytes"] == pytest.approx(Reader(tmp_path / "f.ffcv").alloc_table["size"].sum(), rel=0.05)
        assert way["speedup"] > 0
    held_out = cli("profile", tmp_path / "pets", *options, "--val-fraction=0.25")
    assert "An epoch of 6 samples" in held_out.out and "--lossless" in held_out.out
