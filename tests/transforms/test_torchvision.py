"""Pixels and distributions against torchvision v2."""

import itertools

import numpy as np
import pytest
import torch
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

from ffcv_pipeline import transforms as T
from ffcv_pipeline.errors import ConfigError
from tests.loader.making import augmenting
from tests.support.pictures import picture
from tests.transforms.helpers import array_file, box_of, distance, epoch, noise, repeated, torchvision

IMAGE = picture(3, 41, 53)
IMAGES = np.stack([IMAGE, noise(IMAGE.shape), noise(IMAGE.shape) // 128 * 255, np.full_like(IMAGE, 200)])
ADJUSTMENTS = {"brightness": F.adjust_brightness, "contrast": F.adjust_contrast, "saturation": F.adjust_saturation}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return array_file(tmp_path_factory.mktemp("torchvision") / "images.ffcv", IMAGES)


def assert_close(path, stage, function, *arguments, levels=1):
    expected = np.stack([torchvision(function, image, *arguments) for image in IMAGES])
    result = epoch(path, [stage])
    assert distance(result, expected) <= levels
    assert abs(result.mean() - expected.mean()) < 0.1


@pytest.mark.parametrize("factor", [0.0, 0.37, 1.6, 2.0])
@pytest.mark.parametrize("name", ADJUSTMENTS)
def test_adjustments(path, name, factor):
    assert_close(path, T.ColorJitter(**{name: (factor, factor)}), ADJUSTMENTS[name], factor)


@pytest.mark.parametrize("turns", [-0.5, -0.13, -1e-6, 0.02, 1 / 3, 0.5])
def test_hue(path, turns):
    assert_close(path, T.ColorJitter(hue=(turns, turns)), F.adjust_hue, turns)


def test_grey_solarize_and_vertical_flip(path):
    assert_close(path, T.RandomGrayscale(1), F.rgb_to_grayscale, 3)
    assert_close(path, T.RandomVerticalFlip(1), F.vertical_flip, levels=0)
    for threshold in (0, 128, 199.5, 255):
        assert_close(path, T.RandomSolarize(threshold, 1), F.solarize, threshold, levels=0)


@pytest.mark.parametrize(("size", "sigma"), [(23, 0.1), (23, 0.5), (23, 2), (3, 5), ((9, 1), 2), ((1, 7), 1), (61, 20)])
def test_blur(path, size, sigma):
    assert_close(path, T.GaussianBlur(size, sigma), F.gaussian_blur, size, sigma)


def test_jitter_takes_every_order_equally_often(path):
    results = repeated(path, 600, T.ColorJitter((1.9, 1.9), (0.4, 0.4), None, (0.3, 0.3)))
    steps = [(F.adjust_brightness, 1.9), (F.adjust_contrast, 0.4), (F.adjust_hue, 0.3)]
    errors = []
    for order in itertools.permutations(steps):
        image = IMAGE
        for function, amount in order:
            image = torchvision(function, image, amount)
        errors.append(np.abs(results - image.astype(np.int16)).mean(axis=(1, 2, 3)))
    assert np.min(errors, axis=0).max() < 0.5
    assert np.abs(np.bincount(np.argmin(errors, axis=0), minlength=6) - 100).max() < 35


@pytest.mark.parametrize(
    ("stage", "share"),
    [
        (T.ColorJitter((1.2, 1.5), p=0.8), 0.8),
        (T.GaussianBlur(5, (1, 2), p=0.3), 0.3),
        (T.RandomGrayscale(), 0.1),
        (T.RandomSolarize(100), 0.5),
        (T.RandomVerticalFlip(0.7), 0.7),
        (T.RandomErasing(0.25), 0.25),
        (T.RandomContrast(0.9, 0.4), 0.4),
    ],
)
def test_probabilities(path, stage, share):
    assert (repeated(path, 1000, stage) != IMAGE).any(axis=(1, 2, 3)).mean() == pytest.approx(share, abs=0.05)


def outcomes(policy, magnitudes, interpolation, fill):
    """Each result that torchvision can give, as (operation, pixels, which of the pixels count)."""
    height, width, _ = IMAGE.shape
    ramps = np.stack([*np.mgrid[:height, :width], np.ones((height, width))], axis=2).astype(np.float32)
    for name, (table, signed) in policy._AUGMENTATION_SPACE.items():
        table = table(31, height, width)
        amounts = [0.0] if table is None else table[magnitudes].tolist()
        for amount in {sign * amount for amount in amounts for sign in ((1, -1) if signed else (1,))}:
            apply, counted = policy._apply_image_or_video_transform, np.ones((height, width), bool)
            if name in ("ShearX", "ShearY", "Rotate"):
                # Pixels that are partly outside the source, or halfway between two of its own, can round either way.
                places = torchvision(apply, ramps, name, amount, InterpolationMode.BILINEAR, {"others": None})
                counted = np.abs(places[..., 2] - 0.5) > 0.49999
                if interpolation == "nearest":
                    counted &= (np.abs(places[..., :2] % 1 - 0.5) > 1e-3).all(axis=2)
            mode = InterpolationMode(interpolation)
            yield name, torchvision(apply, IMAGE, name, amount, mode, {"others": fill}), counted


def operations_of(results, candidates):
    """For each result, the closest candidates, if they are within one level."""
    unique, inverse = np.unique(results.reshape(len(results), -1).view(f"V{IMAGE.size}"), return_inverse=True)
    unique = unique.view(np.uint8).reshape(-1, *IMAGE.shape).astype(np.int16)
    errors = np.full((len(candidates), len(unique)), 255)
    for row, (_, pixels, counted) in zip(errors, candidates, strict=True):
        near = np.abs(unique[:, 20] - pixels[20])[:, counted[20]].max(axis=(1, 2), initial=0) <= 1  # A quick sieve.
        row[near] = np.abs(unique[near] - pixels)[:, counted].max(axis=(1, 2), initial=0)
    matches = (errors <= 1) & (errors == errors.min(axis=0))
    return matches.T[inverse.ravel()]


@pytest.mark.parametrize(
    ("magnitude", "interpolation", "fill"),
    [(9, "nearest", None), (30, "nearest", [9, 90, 250]), (17, "bilinear", [7.0])],
)
def test_rand_augment(path, magnitude, interpolation, fill):
    candidates = list(outcomes(v2.RandAugment(), [magnitude], interpolation, fill))
    stage = T.RandAugment(1, magnitude, interpolation=InterpolationMode(interpolation), fill=fill)
    matches = operations_of(repeated(path, 1400, stage), candidates)
    assert matches.any(axis=1).all() and matches.any(axis=0).all()
    names = np.array([name for name, _, _ in candidates])
    for name in set(names):
        assert 65 < matches[:, names == name].any(axis=1).sum() < 135, name


def test_trivial_augment(path):
    candidates = list(outcomes(v2.TrivialAugmentWide(), list(range(31)), "nearest", None))
    matches = operations_of(repeated(path, 200, T.TrivialAugmentWide()), candidates)
    assert matches.any(axis=1).all()
    assert len(set(matches.argmax(axis=1))) > 100


def test_rand_augment_changes_images_as_much_as_torchvision(path):
    torch.manual_seed(0)
    theirs = np.stack([torchvision(v2.RandAugment(3), IMAGE) for _ in range(500)])
    ours = repeated(path, 2000, T.RandAugment(3))
    changes = [np.abs(images - IMAGE.astype(np.int16)).mean() for images in (ours, theirs)]
    assert changes[0] == pytest.approx(changes[1], rel=0.08)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize(
    "arguments",
    [{"size": 5, "padding": (1, 2, 0, 3)}, {"size": (4, 7), "padding": (2, 1)}, {"size": 7, "pad_if_needed": True}],
)
def test_crops_are_those_of_torchvision(tmp_path, mode, arguments):
    image, arguments = (
        noise((5, 6, 3)),
        {"padding_mode": mode, "fill": (1, 2, 3) if mode == "constant" else 0, **arguments},
    )
    torch.manual_seed(0)
    theirs = {torchvision(v2.RandomCrop(**arguments), image).tobytes() for _ in range(250)}
    ours = repeated(array_file(tmp_path / "a.ffcv", [image]), 400, T.RandomCrop(**arguments))
    assert {crop.tobytes() for crop in ours} == theirs


def test_erased_boxes_are_distributed_as_in_torchvision(path):
    torch.manual_seed(0)
    arguments = {"p": 1, "ratio": (0.5, 4), "value": (0, 1, 0)}
    theirs = [torchvision(v2.RandomErasing(**arguments), IMAGE) for _ in range(1500)]
    boxes = []
    for images in (repeated(path, 1500, T.RandomErasing(**arguments)), theirs):
        masks = [(image == (0, 1, 0)).all(axis=2) for image in images]
        assert all((image[~mask] == IMAGE[~mask]).all() for image, mask in zip(images, masks, strict=True))
        boxes.append(np.array([box_of(mask) for mask in masks]))
    assert boxes[0].mean(axis=0) == pytest.approx(boxes[1].mean(axis=0), abs=1)
    assert boxes[0].std(axis=0) == pytest.approx(boxes[1].std(axis=0), abs=1)


def test_erasing_after_normalisation_gives_normal_noise(path):
    images = repeated(path, 50, T.NormalizeImage(-1000, 1, np.float32), T.RandomErasing(1, value="random"))
    erased = images[images < 500]
    assert (erased.mean(), erased.std()) == pytest.approx((0, 1), abs=0.05)
    assert len(np.unique(erased)) > len(erased) / 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: [T.RandomErasing(value=(0.485, 0.456, 0.406))],
        lambda: [T.Cutout(2, fill=0.5)],
        lambda: [T.RandomSolarize(0.5)],
        lambda: [T.NormalizeImage(0.45, 0.22, np.float32)],
        lambda: [T.ToTensor(), T.NormalizeImage(0.45, 0.22, torch.bfloat16)],
    ],
)
def test_values_on_the_scale_of_floats_are_refused(image_file, make):
    with pytest.raises(ConfigError, match="Multiply it by 255"):
        augmenting(image_file, 8, *make())
