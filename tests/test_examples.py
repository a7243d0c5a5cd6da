import runpy
import sys
from pathlib import Path

import pytest
import torch

from ffcv_pipeline.fields.decoders import CenterCropRGBImageDecoder
from tests.support.annotated import write_annotated
from tests.support.stored import load_images

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    """Gives the last word of each line that an example prints, as a number."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        torch.manual_seed(0)
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]

    return run


@pytest.mark.parametrize(
    ("name", "data"),
    [("before_torchvision.py", "imagenet/train"), ("after_ffcv_pipeline.py", "data/train_500_0.5_90.ffcv")],
)
def test_the_loop_learns_before_and_after_the_switch(run, small_imagenet, name, data):
    first, _, last = run(name, small_imagenet / data)
    assert last < 0.8 * first


def test_custom_operation(run, image_file):
    images = load_images(image_file, CenterCropRGBImageDecoder((96, 96), 1))[:8]
    assert run("custom_operation.py", image_file) == [images.max(axis=3).sum()]


def test_tokens_from_lmdb(run, tmp_path):
    pytest.importorskip("lmdb", reason="the example reads an LMDB")
    assert run("tokens_from_lmdb.py", tmp_path)[-1] > 0.98


@pytest.mark.parametrize("name", ["segmentation.py", "detection.py"])
def test_training_on_annotations(run, name, pictures, tmp_path):
    path = write_annotated(tmp_path / "annotated.ffcv", pictures[:5], "jpg")
    losses = run(name, path, "--classes=4", "--steps=8", "--batch-size=4", "--resolution=64")
    assert len(losses) == 8 and sum(losses[-3:]) < sum(losses[:3])
