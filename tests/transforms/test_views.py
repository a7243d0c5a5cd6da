"""The decoders' filters, several views of one image, and the examples that show them."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ffcv_pipeline import Loader
from ffcv_pipeline import transforms as T
from ffcv_pipeline.fields.decoders import RandomResizedCropRGBImageDecoder
from ffcv_pipeline.pipeline import PipelineSpec
from ffcv_pipeline.reader import Reader
from tests.support.pictures import picture, write_images
from tests.transforms.helpers import epoch


@pytest.mark.parametrize(("mode", "worst", "mean"), [("raw", 1, 0.3), ("jpg", 3, 0.6)])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_filters_match_pillow(tmp_path, interpolation, mode, worst, mean):
    """A JPEG is resized before its colours are converted, and so is rounded at other points."""
    path = write_images(tmp_path / "a.ffcv", [picture(0, 96, 128) // 2 + 64], write_mode=mode)
    crop = Image.fromarray(Reader(path)[0][0][:, 16:112])
    for height, width in [(31, 31), (64, 150), (130, 40)]:
        square = {"scale": (1, 1), "ratio": (1, 1)}  # No such crop fits, which leaves the central square.
        [ours] = epoch(path, [RandomResizedCropRGBImageDecoder((height, width), **square, interpolation=interpolation)])
        errors = np.abs(
            ours.astype(int) - np.asarray(crop.resize((width, height), Image.Resampling[interpolation.upper()]))
        )
        assert errors.max() <= worst and errors.mean() < mean


def test_views_draw_independently_even_through_one_object(image_file):
    decoder, grey = RandomResizedCropRGBImageDecoder((16, 16)), T.RandomGrayscale(0.5)
    pipelines = {"image": [decoder, grey], "label": None, "other": PipelineSpec("image", decoder, [grey])}
    [views] = Loader(image_file, 480, seed=0, indices=list(range(48)) * 10, pipelines=pipelines)
    assert (views[0] != views[1]).any(axis=(1, 2, 3)).mean() > 0.99
    first, second = ((view[..., 0] == view[..., 2]).all(axis=(1, 2)) for view in views)
    assert (first & second).mean() == pytest.approx(0.25, abs=0.06)


def test_views_read_the_sample_once(image_file):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    def cost(views):
        pipelines = {f"{n}": PipelineSpec("image", RandomResizedCropRGBImageDecoder((8, 8))) for n in range(views)}
        loader = Loader(image_file, 16, os_cache=False, pipelines={"image": None, **pipelines})
        before = bytes_read()
        list(loader)
        return bytes_read() - before

    if sys.platform != "linux":
        pytest.skip("Linux counts the bytes that a process reads.")
    cost(1)  # This loads the kernels.
    stored = Reader(image_file).alloc_table["size"].sum()
    assert stored <= cost(5) < 1.5 * stored


@pytest.mark.parametrize(
    ("name", "shapes"),
    [("simclr_views", ["(16, 3, 224, 224)"] * 2), ("dino_crops", ["(16, 3, 224, 224)"] * 2 + ["(16, 3, 96, 96)"] * 8)],
)
def test_examples(image_file, monkeypatch, capsys, name, shapes):
    monkeypatch.setattr(sys, "argv", [name, str(image_file), "--batch-size", "16"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [f"view {number}: {shape}" for number, shape in enumerate(shapes)]
