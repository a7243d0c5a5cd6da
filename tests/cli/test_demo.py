"""The demo's steps, with a model far smaller than its own."""

import sys

import pytest

from ffcv_pipeline.cli.sample_images import generate
from tests.training.helpers import cli, finish


@pytest.mark.slow
def test_the_demo_goes_from_nothing_to_a_trained_model(tmp_path):
    small = ["--model.arch=shufflenet_v2_x0_5", "--dist.world_size=1", "--training.epochs=3", "--lr.lr=3e-3"]
    status, output = finish([sys.executable, "-m", "ffcv_pipeline", "demo", "--folder", str(tmp_path), *small])
    assert status == 0, output
    expected = ["images/s: decoded", "epoch 0: 32 px", "epoch 2: 64 px", "Done: top-1", "write_dataset.sh 500 0.5 90"]
    assert all(text in output for text in expected), output

    # A second time, the sample is only mended, with the same bytes.
    images = sorted((tmp_path / "images").rglob("*.JPEG"))
    lost, stamps = images[0].read_bytes(), [image.stat().st_mtime_ns for image in images[1:]]
    images[0].unlink()
    generate(tmp_path / "images")
    assert images[0].read_bytes() == lost
    assert [image.stat().st_mtime_ns for image in images[1:]] == stamps


def test_a_mistake_is_refused_before_any_work(tmp_path):
    result = cli("demo", "--folder", tmp_path, "--training.epoch=1")
    assert result.status == 1 and "Did you mean training.epochs?" in result.err
    assert not list(tmp_path.iterdir())
