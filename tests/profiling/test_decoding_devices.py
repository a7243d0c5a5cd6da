"""The profiler on a simulated GPU, with decoding on either device."""

import json

import pytest
import typer
from typer.testing import CliRunner

from ffcv_pipeline import imagenet_loader, profile
from ffcv_pipeline.cli.profile import command
from ffcv_pipeline.transforms import Cutout
from tests.cuda.conftest import compiler, cupy_gpu, gpu, machine, new_process, real_gpu  # noqa: F401


@pytest.fixture(autouse=True)
def small_resolutions(monkeypatch):
    """The simulated GPU takes long over the usual ones."""
    monkeypatch.setattr("ffcv_pipeline.profiling.rates._RESOLUTIONS", (8,))


def run_command(*arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_both_devices_are_timed_whichever_is_in_use(cupy_gpu, image_file):  # noqa: F811
    options = "--resolution", "8", "--batch-size", "4", "--workers", "1", "--seconds", "0.1", "--json"
    for where in ("cpu", "gpu"):
        done = run_command(image_file, *options, "--decode-on", where)
        report = json.loads(done.stdout)
        on_cpu, on_gpu = report["decoding"]
        assert (on_cpu["in_use"], on_gpu["in_use"]) == (where == "cpu", where == "gpu")
        assert min(on_cpu["images_per_second"], on_gpu["one_worker_images_per_second"]) > 0
        assert 0 <= on_gpu["gpu_share"] <= 1 and on_gpu["packed_bytes_per_sample"] >= 8 * 8 * 3
        assert ("ToDevice + decoding" in [stage["name"] for stage in report["stages"]]) == (where == "gpu")


def test_what_keeps_decoding_off_the_gpu_is_reported(gpu, image_file):  # noqa: F811
    loader = imagenet_loader(image_file, True, 4, 8, gpu, transforms=[Cutout(2)], num_workers=1)
    report = profile(loader, seconds=0.1, quiet=True)
    assert [device.device for device in report.decoding] == ["cpu"] and "Cutout" in report.gpu_decoding_obstacle


@pytest.mark.parametrize("where, message", [("gpu", "finds no CUDA GPU"), ("tpu", "auto")])
def test_the_command_refuses_a_device_that_is_not_there(image_file, monkeypatch, where, message):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    done = run_command(image_file, "--decode-on", where)
    assert done.exit_code and message in done.output + str(done.exception)
