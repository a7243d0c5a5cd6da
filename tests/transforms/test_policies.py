"""AutoAugment, timm's RandAugment and the warps, against Pillow's pixels and the originals' draws."""

import math
import random

import numpy as np
import pytest
import torch
import torchvision.transforms as v1
from PIL import Image
from timm.data import auto_augment as timm
from torchvision.transforms import AutoAugmentPolicy, InterpolationMode, v2

from ffcv_pipeline import Loader
from ffcv_pipeline import transforms as T
from ffcv_pipeline.fields.decoders import GeometryDecoder, SimpleRGBImageDecoder
from ffcv_pipeline.integrations.dataloader.translate import translate
from ffcv_pipeline.pipeline import PipelineSpec
from ffcv_pipeline.transforms.policies.learned import POLICIES
from ffcv_pipeline.transforms.policies.timm import SCALES
from tests.support.pictures import picture, write_images
from tests.transforms.helpers import distance, epoch, noise, repeated, torchvision

IMAGE = picture(3, 41, 53)
IMAGES = [IMAGE, noise(IMAGE.shape), np.full_like(IMAGE, 200)]
FILL = (124, 116, 4)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("policies") / "a.ffcv", IMAGES, write_mode="raw")


def on_pil(transform, image=IMAGE):
    return np.asarray(transform(Image.fromarray(image)))


def stage_for(transform):
    return translate(v1.Compose([transform, v1.PILToTensor()])).stages[1]


def share_wrong(result, expected, levels=1):
    """Of the pixels, those that are more than `levels` off."""
    return (np.abs(result.astype(np.int16) - expected).max(axis=-1) > levels).mean()


def distinct(images):
    return list({image.tobytes(): image for image in images}.values())


def assert_same_outcomes(results, expected, levels=1):
    """A pixel that comes from the very edge of the image may get the fill colour in only one of the two."""
    wrong = np.array([[share_wrong(one, other, levels) for other in distinct(expected)] for one in distinct(results)])
    assert max(wrong.min(axis=0).max(), wrong.min(axis=1).max()) < 0.003


def assert_same_distribution(first, second):
    """The Kolmogorov-Smirnov test of each column, at a level of about 0.0001."""
    for one, other in zip(np.sort(first, axis=0).T, np.sort(second, axis=0).T, strict=True):
        gaps = one.searchsorted(other + 1e-4) / len(one) - other.searchsorted(other + 1e-4) / len(other)
        assert np.abs(gaps).max() < 2.2 * math.sqrt(1 / len(one) + 1 / len(other))


@pytest.mark.parametrize("name", SCALES)
def test_each_of_timms_operations(path, name):
    random.seed(0)
    for magnitude, resample in ((0, 3), (3.7, 2), (9.1, 3), (17.3, 3)):
        settings = {"img_mean": FILL, "interpolation": resample, "translate_const": 19, "magnitude_max": 20}
        operation = timm.AugmentOp(name, 1, magnitude, settings)
        results = epoch(path, [stage_for(timm.RandAugment([operation], 1))], indices=[0, 1, 2] * 12)
        # Pillow rounds the grey that these two move away from, where we round it down. A factor above 2 shows that.
        levels = 3 if magnitude > 10 and name.startswith(("Color", "Contrast")) else 1
        assert_same_outcomes(results, [on_pil(operation, image) for image in IMAGES * 12], levels)


@pytest.mark.parametrize(
    "config", ["rand", "rand-m9-mstd0.5-inc1", "rand-m15-n3-mmax20-p0.8-mstd4", "rand-inc0-mstd101-n1", "rand-n0"]
)
def test_timms_strings_are_read_as_timm_reads_them(path, config):
    original = timm.rand_augment_transform(config, {"img_mean": FILL, "translate_const": 9})
    assert (repeated(path, 100, T.TimmRandAugment(config, fill=FILL)) == repeated(path, 100, stage_for(original))).all()


def changes(images):
    difference = np.asarray(images, np.float32) - IMAGE
    return np.abs(difference).mean(axis=(1, 2, 3))[:, None] // 4


@pytest.mark.parametrize("config", ["rand-m7-mstd3-inc1", "rand-m9-n1-p0.9-mstd101"])
def test_timms_draws(path, config):
    random.seed(0), np.random.seed(0)
    original = timm.rand_augment_transform(config)
    ours, theirs = repeated(path, 3000, T.TimmRandAugment(config)), [on_pil(original) for _ in range(1500)]
    assert_same_distribution(changes(ours), changes(theirs))


def test_timms_random_filter_is_drawn_for_each_operation(path):
    random.seed(0)
    operation = timm.AugmentOp("Rotate", 1, 7, {})
    results = epoch(path, [stage_for(timm.RandAugment([operation], 1))], indices=[1] * 400)
    assert_same_outcomes(results, [on_pil(operation, IMAGES[1]) for _ in range(40)])
    assert all(65 < (results == one).all(axis=(1, 2, 3)).sum() < 135 for one in distinct(results))


@pytest.mark.parametrize("policy", AutoAugmentPolicy)
def test_auto_augments_draws(path, policy):
    torch.manual_seed(0)
    original = v1.AutoAugment(policy)
    assert POLICIES[policy.value] == original.policies
    ours, theirs = repeated(path, 3000, T.AutoAugment(policy)), [on_pil(original) for _ in range(1000)]
    assert_same_distribution(changes(ours), changes(theirs))


@pytest.mark.parametrize("name", v2.AutoAugment._AUGMENTATION_SPACE)
def test_each_of_auto_augments_operations(path, name):
    torch.manual_seed(0)
    for magnitude in (2, 7):
        original = v1.AutoAugment(interpolation=InterpolationMode.BILINEAR, fill=FILL)
        takes_none = name in ("Invert", "Equalize", "AutoContrast")
        original.policies = [((name, 1, None if takes_none else magnitude), ("Invert", 0, None))]
        expected = [on_pil(original) for _ in range(12)]
        assert_same_outcomes(repeated(path, 12, stage_for(original)), expected)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("center", [None, (3, 30.5)])
def test_warps(path, interpolation, center):
    arguments = {"interpolation": InterpolationMode(interpolation), "fill": FILL, "center": center}
    for name, ranges in (
        ("RandomRotation", [(33, 33)]),
        ("RandomAffine", [(-71, -71), None, (0.8, 0.8), (9, 9, -21, -21)]),
    ):
        original = getattr(v1, name)(*ranges, **arguments)
        expected = np.stack([on_pil(original, image) for image in IMAGES])
        assert share_wrong(epoch(path, [stage_for(original)]), expected) < 0.003
        if interpolation != "bicubic":
            on_black = arguments | {"fill": None}
            expected = np.stack([torchvision(getattr(v2, name)(*ranges, **on_black), image) for image in IMAGES])
            assert share_wrong(epoch(path, [getattr(T, name)(*ranges, **on_black)]), expected) < 0.003


def test_a_flat_image_stays_flat(path):
    stage = T.RandomAffine(180, scale=(3, 9), interpolation="bicubic")
    assert distance(epoch(path, [stage], indices=[2] * 20), np.stack([IMAGES[2]] * 20)) == 0


@pytest.mark.parametrize(
    ("stage", "ranges"),
    [
        (T.RandomRotation((-10, 50)), [(-50, 10), None, None, None]),
        (T.RandomAffine(20, (0.1, 0.4), (0.5, 1.5), 15), [(-20, 20), (0.1, 0.4), (0.5, 1.5), (-15, 15)]),
        (T.RandomAffine(0, (0.2, 0), shear=(0, 9, -30, 0)), [(0, 0), (0.2, 0), None, (0, 9, -30, 0)]),
    ],
)
def test_the_warps_draws(path, stage, ranges):
    torch.manual_seed(0)
    pipelines = {
        "image": [SimpleRGBImageDecoder(), stage],
        "label": None,
        "map": PipelineSpec("image", GeometryDecoder()),
    }
    [(_, matrices)] = Loader(path, 1500, pipelines=pipelines, indices=[0] * 1500, seed=0)
    drawn = [v1.RandomAffine.get_params(*ranges, (53, 41)) for _ in range(1500)]
    inverses = [v1.functional._get_inverse_affine_matrix((26.5, 20.5), *parameters) for parameters in drawn]
    assert_same_distribution(np.asarray(matrices)[:, :2].reshape(-1, 6), np.array(inverses))
