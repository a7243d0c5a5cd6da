"""Resizing whole images, cropping at the stored scale, and luma, against OpenCV, Pillow and torchvision."""

import cv2
import numpy as np
import pytest
from PIL import Image
from torchvision.transforms.v2 import functional as F

from ffcv_pipeline import Loader, profile
from ffcv_pipeline import transforms as T
from ffcv_pipeline.errors import ConfigError, PipelineError
from ffcv_pipeline.fields.decoders import (
    CenterCropRGBImageDecoder,
    GeometryDecoder,
    RandomResizedCropRGBImageDecoder,
    ResizeRGBImageDecoder,
    SimpleRGBImageDecoder,
)
from ffcv_pipeline.pipeline import PipelineSpec
from ffcv_pipeline.reader import Reader
from tests.support.operations import Calls
from tests.support.stored import load_images
from tests.transforms.helpers import torchvision


@pytest.fixture(scope="module")
def whole(image_file):
    """At their own sizes."""
    images = [batch[0] for batch, _ in Loader(image_file, 1, pipelines={"image": [SimpleRGBImageDecoder()]})]
    assert min(cv2.PSNR(ours, theirs) for ours, (theirs, _) in zip(images, Reader(image_file), strict=True)) > 45
    return images


def test_a_users_stage_and_the_profiler_at_own_sizes(image_file, whole):
    loader = Loader(image_file, 1, pipelines={"image": [Calls(np.invert), T.RandomVerticalFlip(1)], "label": None})
    assert all((batch[0] == ~image[::-1]).all() for (batch,), image in zip(loader, whole, strict=True))
    assert len(profile(loader, seconds=0.1, quiet=True).stages) == 3


@pytest.mark.parametrize("keep_aspect", [False, True])
def test_resizing(image_file, whole, keep_aspect):
    decoder = ResizeRGBImageDecoder((40, 57), keep_aspect, fill=(1, 2, 3), interpolation="bilinear")
    for ours, image in zip(load_images(image_file, decoder, T.RandomHorizontalFlip(1)), whole, strict=True):
        scale = min(40 / image.shape[0], 57 / image.shape[1])
        height, width = (round(side * scale) for side in image.shape[:2]) if keep_aspect else (40, 57)
        expected = Image.new("RGB", (57, 40), (1, 2, 3))
        expected.paste(
            Image.fromarray(image).resize((width, height), Image.BILINEAR), ((57 - width) // 2, (40 - height) // 2)
        )
        assert cv2.PSNR(ours, np.asarray(expected)[:, ::-1].copy()) > 42


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("size", [(3, 2), (61, 70)])
def test_cropping_at_the_stored_scale(image_file, whole, size, mode):
    crop = T.RandomCrop(size, 12, fill=9, padding_mode=mode)
    pipelines = {"image": [crop], "label": None, "where": PipelineSpec("image", GeometryDecoder())}
    [(images, matrices)] = Loader(image_file, 48, pipelines=pipelines, seed=0)
    corners = np.rint(matrices[:, :2, 2]).astype(int) + 12
    assert corners.min() >= 0 and len(np.unique(corners)) > 30
    for ours, image, (left, top) in zip(images, whole, corners, strict=True):
        assert (ours == torchvision(F.pad, image, 12, 9, mode)[top : top + size[0], left : left + size[1]]).all()


def test_a_crop_larger_than_the_smallest_image_is_refused(image_file):
    with pytest.raises(PipelineError, match=r"RandomCrop.*does not fit in 60 x 50.*pad_if_needed"):
        load_images(image_file, T.RandomCrop(55))


@pytest.mark.parametrize(
    "make",
    [
        lambda **channels: [RandomResizedCropRGBImageDecoder((33, 70), **channels), T.RandomHorizontalFlip()],
        lambda **channels: [CenterCropRGBImageDecoder(5, 0.3, interpolation="bicubic", **channels)],
        lambda **channels: [ResizeRGBImageDecoder(40, True, fill=77, **channels), T.RandomHorizontalFlip()],
        lambda **channels: [SimpleRGBImageDecoder(**channels), T.RandomCrop(55, 5), T.RandomHorizontalFlip()],
    ],
    ids=["random", "centre", "padded", "cropped"],
)
def test_luma(image_file, make):
    colour, grey = (load_images(image_file, *make(channels=channels), seed=0) for channels in (3, 1))
    assert grey.shape == (*colour.shape[:3], 1)
    for ours, image in zip(grey, colour, strict=True):
        assert cv2.PSNR(ours[..., 0], np.asarray(Image.fromarray(image).convert("L"))) > 42
    with pytest.raises(ConfigError, match="channels is 2"):
        make(channels=2)
