"""Translated pipelines against the transforms of torchvision and timm that they stand for."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision.transforms as v1
from PIL import Image
from timm.data import create_transform
from timm.data.random_erasing import RandomErasing as TimmErasing
from torch.utils.data import default_collate
from torchvision.models import ResNet50_Weights
from torchvision.transforms import InterpolationMode, v2

from ffcv_pipeline import Loader
from ffcv_pipeline import transforms as T
from ffcv_pipeline.errors import ConfigError, PipelineError
from ffcv_pipeline.integrations.dataloader.translate import Untranslatable, register_transform, translate
from ffcv_pipeline.pipeline import SampleStage
from tests.support.pictures import picture, write_images

IMAGES = [picture(seed, *size) for seed, size in enumerate([(61, 83), (90, 55), (47, 47), (61, 83), (29, 120)])]
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BICUBIC, BILINEAR = InterpolationMode.BICUBIC, InterpolationMode.BILINEAR
both_versions = pytest.mark.parametrize("tv", [v1, v2], ids=["v1", "v2"])
pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("translate") / "a.ffcv", IMAGES, write_mode="raw")


def ours(path, transform, indices=range(5), source="pil", **arguments):
    pipelines = {"image": translate(transform, source).stages, "label": None}
    arguments = {"batch_size": len(indices), "num_workers": 1, "drop_last": False, "seed": 0, **arguments}
    batches = [batch for (batch,) in Loader(path, pipelines=pipelines, indices=list(indices), **arguments)]
    return batches[0] if len(batches) == 1 else torch.cat(batches)


def theirs(transform, indices=range(5), source="pil"):
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    opened = Image.fromarray if source == "pil" else lambda image: torch.from_numpy(image).permute(2, 0, 1).clone()
    return default_collate([transform(opened(IMAGES[index])) for index in indices])


def assert_same(path, transform, levels=2, **arguments):
    """At worst within `levels` of 255, and within a third of that on average."""
    result, expected = ours(path, transform, **arguments), theirs(transform, **arguments)
    assert (type(result), result.shape, result.dtype) == (type(expected), expected.shape, expected.dtype)
    assert result.stride() == expected.stride()
    level = 1 if result.dtype == torch.uint8 else 1 / 255 / (min(STD) if expected.min() < 0 else 1)
    error = (result.double() - expected.double()).abs() / level
    assert error.max() <= levels * 1.001 and error.mean() <= levels / 3


CONVERSIONS = {
    "ToTensor": [v1.ToTensor(), v1.Normalize(MEAN, STD)],
    "PILToTensor": [v1.PILToTensor()],
    "ConvertImageDtype": [v1.PILToTensor(), v1.ConvertImageDtype(torch.float64), v1.Normalize(0.5, 0.5, True)],
    "ToImage": [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD), v2.ToPureTensor()],
    "unscaled": [v2.ToImage(), v2.ToDtype(torch.float16)],
    "bfloat16": [v2.PILToTensor(), v2.ConvertImageDtype(torch.bfloat16), v2.Normalize(MEAN, STD)],
    "nested": [v1.Compose([v2.ToImage(), v2.RGB()]), torch.nn.Sequential(v2.ToDtype(torch.int16, scale=True))],
    "grey": [v1.Grayscale(), v1.ToTensor(), v1.Normalize((0.5,), (0.25,))],
    "grey and back": [v2.Grayscale(), v2.RGB(), v1.ToTensor(), v1.Normalize(MEAN, STD)],
    "through PIL": [v1.PILToTensor(), v1.ToPILImage(), v1.ToTensor()],
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_conversions_give_the_very_same_batch(path, name):
    assert_same(path, v1.Compose([v1.CenterCrop((33, 50)), *CONVERSIONS[name]]), 0)


FIXED = {
    "resize, crop": lambda tv: [tv.Resize(32), tv.CenterCrop(27)],
    "enlarge, crop": lambda tv: [tv.Resize(100, BICUBIC), tv.CenterCrop((31, 90))],
    "lanczos, pad": lambda tv: [tv.Resize(30, InterpolationMode.LANCZOS, max_size=50), tv.CenterCrop(41)],
    "stretch": lambda tv: [tv.Resize((24, 40), 3), tv.RandomHorizontalFlip(1), tv.RandomVerticalFlip(1)],
    "crop, resize": lambda tv: [tv.CenterCrop(40), tv.Resize(25), tv.CenterCrop(20)],
    "flip first": lambda tv: [tv.RandomHorizontalFlip(1), tv.Resize(32), tv.CenterCrop(27)],
    "grey first": lambda tv: [tv.Grayscale(3), tv.Resize(32), tv.CenterCrop(27)],
    "central resized crop": lambda tv: [tv.RandomResizedCrop(20, (9, 9), (1, 1))],
    "two resizes": lambda tv: [tv.Resize(40), tv.RandomResizedCrop(20, (9, 9), (1, 1), BICUBIC)],
    "colour first": lambda tv: [tv.ColorJitter(contrast=(0.6, 0.6)), tv.RandomSolarize(99.5, 0), tv.Resize((24, 24))],
    "turn first": lambda tv: [tv.RandomRotation((20, 20), BILINEAR, fill=(9, 99, 200)), tv.CenterCrop(45)],
    "affine": lambda tv: [tv.CenterCrop(45), tv.RandomAffine((-9, -9), None, (1.3, 1.3), (5, 5, 8, 8), BICUBIC)],
    "solarize, blur": lambda tv: [tv.CenterCrop(28), tv.RandomSolarize(99.5, 1), tv.GaussianBlur(5, 1.2)],
    "containers": lambda tv: [
        tv.RandomChoice([tv.Resize((24, 24)), tv.Compose([tv.Resize(30), tv.CenterCrop(24)])], [0, 1]),
        tv.RandomApply([tv.RandomGrayscale(1), tv.RandomVerticalFlip(1)], 1),
        tv.RandomApply(torch.nn.ModuleList([tv.RandomSolarize(0, 1)]), 0),
    ],
}


@both_versions
@pytest.mark.parametrize("name", FIXED)
def test_transforms_without_chance_give_the_same_pixels(path, tv, name):
    assert_same(path, tv.Compose([*FIXED[name](tv), tv.ToTensor(), tv.Normalize(MEAN, STD)]))


@both_versions
@pytest.mark.parametrize("hue", [-0.5, -0.1, -0.02, 0.003, 0.1, 0.4])
def test_hue_is_near_that_of_pil_images(path, tv, hue):
    """Pillow rounds the hue to one of 255 steps, the shift as well, and a step is up to six levels."""
    transform = tv.Compose([tv.CenterCrop(28), tv.ColorJitter(hue=(hue, hue)), tv.PILToTensor()])
    error = (ours(path, transform).float() - theirs(transform).float()).abs()
    assert error.max() <= 13 and error.mean() < 1.5


@both_versions
def test_transforms_on_tensors(path, tv):
    floats, normalize = tv.ConvertImageDtype(torch.float32), tv.Normalize(MEAN, STD)
    colours = [tv.RandomSolarize(0.4, 1), tv.ColorJitter((0.7, 0.7))]
    assert_same(path, tv.Compose([tv.Resize(32), tv.CenterCrop(27)]), source="tensor")
    assert_same(path, tv.Compose([floats, tv.CenterCrop(27), *colours, normalize]), source="tensor")
    assert_same(path, tv.Compose([tv.ToTensor(), normalize, tv.Resize(32), tv.CenterCrop(40)]))
    assert_same(path, tv.Compose([floats, tv.Grayscale(), tv.Resize((9, 9))]), source="tensor")


@pytest.mark.parametrize(
    "arguments",
    [
        {"crop_pct": 0.95, "interpolation": "bicubic"},
        {"crop_mode": "squash", "use_prefetcher": True},
        {"crop_mode": "border", "crop_pct": 1.0},
        {"input_size": (3, 24, 40)},
        {"is_training": True, "no_aug": True},
    ],
)
def test_timms_evaluation(path, arguments):
    assert_same(path, create_transform(**{"input_size": 32, **arguments}))


@pytest.mark.parametrize("source", ["pil", "tensor"])
def test_the_transforms_of_pretrained_weights(path, source):
    assert_same(path, ResNet50_Weights.DEFAULT.transforms(crop_size=27, resize_size=32), source=source)


def test_without_a_resize_the_images_keep_their_size(path):
    assert translate(v1.ToTensor()).size is translate(v1.Compose([v1.Resize(9), v1.ToTensor()])).size is None
    assert translate(create_transform((3, 24, 40))).size == (24, 40)
    assert torch.equal(ours(path, v1.ToTensor(), [1], batch_size=1), theirs(v1.ToTensor(), [1]))
    with pytest.raises(PipelineError, match="differ in size"):
        ours(path, v1.ToTensor())


def test_a_size_that_only_most_images_get_is_an_error(path):
    class Shorten:
        pass

    class ShortenStage(SampleStage):
        apply = staticmethod(DarkenStage.apply)

        def output_state(self, state):
            return replace(state, shape=(min(state.shape[0], 50), 9, 3))

    register_transform(Shorten, lambda given: ShortenStage())
    with pytest.raises(PipelineError, match="makes sample 2 47 x 9 and others 50 x 9"):
        ours(path, v1.Compose([Shorten(), v1.ToTensor()]))


def test_a_photo_that_a_library_decodes_takes_its_own_route_too(tmp_path):
    for index, image in enumerate(IMAGES):
        (tmp_path / str(index)).mkdir()
        Image.fromarray(image).save(tmp_path / str(index) / "a.png")
    assert_same(tmp_path, v1.Compose([*FIXED["turn first"](v1), v1.ToTensor()]))


def timm_training(**arguments):
    return create_transform(24, is_training=True, **arguments)


RANDOM = {
    "imagenet": lambda: v1.Compose([v1.RandomResizedCrop(24), v1.RandomHorizontalFlip(), v1.ToTensor()]),
    "cifar": lambda: v2.Compose([v2.RandomCrop(32, (1, 5, 9, 0), fill=200), v2.AutoAugment(), v2.ToImage()]),
    "turn, crop": lambda: v1.Compose([v1.RandomRotation(60), v1.RandomResizedCrop(24), v1.ToTensor()]),
    "resize, crop": lambda: v1.Compose([v1.Resize(30), v1.RandomCrop(24), v1.TrivialAugmentWide(), v1.ToTensor()]),
    "erase, normalise": lambda: v1.Compose(
        [
            v1.Resize((24, 24)),
            v1.RandAugment(),
            v1.ToTensor(),
            v1.RandomErasing(value="random"),
            v1.Normalize(MEAN, STD),
        ]
    ),
    "timm default": lambda: timm_training(color_jitter_prob=0.5, grayscale_prob=0.2, gaussian_blur_prob=0.3, vflip=0.2),
    "deit": lambda: timm_training(
        auto_augment="rand-m9-mstd0.5-inc1", interpolation="bicubic", re_prob=0.25, re_mode="pixel"
    ),
    "weights": lambda: timm_training(
        auto_augment="rand-n3-p1-mstd101-tweights", interpolation="random", re_prob=1, re_count=3
    ),
    "v0": lambda: timm_training(auto_augment="v0-mstd0.5", re_prob=0.5, re_mode="rand"),
}


@pytest.mark.parametrize("name", RANDOM)
def test_random_recipes_have_the_same_distribution(path, name):
    transform, indices = RANDOM[name](), [0] * 500
    result, expected = ours(path, transform, indices), theirs(transform, indices)
    assert (result.shape, result.dtype, result.stride()) == (expected.shape, expected.dtype, expected.stride())

    def features(images):
        cells = torch.nn.functional.adaptive_avg_pool2d(images.double(), 3).flatten(1)
        grain = images.double().diff(dim=3).abs().mean(dim=(1, 2, 3))
        return torch.column_stack([cells, images.double().std(dim=(1, 2, 3)), grain])

    result, expected = features(result), features(expected)
    assert ((result.mean(0) - expected.mean(0)).abs() < 0.25 * expected.std(0)).all()
    assert ((result.std(0) / expected.std(0)).log().abs() < 0.25).all()


def test_images_of_their_own_sizes_depend_only_on_the_seed(path):
    transform, indices = RANDOM["turn, crop"](), [0, 1, 3, 4, 0, 2, 0]
    images = ours(path, transform, indices)
    assert torch.equal(images, ours(path, transform, indices, batch_size=2, num_workers=2))
    assert not torch.equal(images[0], images[4])


@pytest.mark.parametrize("mode", ["const", "rand", "pixel"])
def test_timms_erasing(path, mode):
    far_from_zero = v1.Normalize(-100, 1)
    transform = v1.Compose(
        [v1.CenterCrop(40), v1.ToTensor(), far_from_zero, TimmErasing(0.7, mode=mode, max_count=3, device="cpu")]
    )

    def measures(images):
        erased = images < 50
        assert (erased == erased[:, :1]).all()
        values, shares = images[erased], erased.double().mean(dim=(1, 2, 3))
        colours = np.mean([min(len(image[mask].unique()), 10) for image, mask in zip(images, erased, strict=True)])
        boxes = (shares > 0).double().mean(), 5 * shares.mean(), 5 * shares.std()
        return np.array([*boxes, values.mean(), values.std(), colours / 10])

    assert measures(ours(path, transform, [0] * 1000)) == pytest.approx(
        measures(theirs(transform, [0] * 1000)), abs=0.09
    )


class OwnFlip(v1.RandomHorizontalFlip):
    def forward(self, image):
        return image


def hooked():
    transform = v1.Resize((8, 8))
    transform.register_forward_hook(lambda *_: None)
    return transform


@pytest.mark.parametrize(
    ("before", "culprit", "message"),
    [
        ([], v1.Lambda(abs), "Lambda is not a transform that"),
        ([], abs, "abs is not a transform that"),
        ([], OwnFlip(), "OwnFlip is a subclass of RandomHorizontalFlip"),
        ([], hooked(), "Resize has a hook"),
        ([], v1.Resize(8, InterpolationMode.NEAREST), "Resize has an argument .*interpolation is 'nearest'"),
        ([], v2.RandomRotation(9, expand=True), r"\(expand is True\)"),
        ([], v2.RandomRotation(9, fill={"others": 3}), "dictionary"),
        ([], v1.Normalize(MEAN, STD), "Normalize does not take what comes before it"),
        ([], v1.RandomErasing(), "gets a PIL image"),
        ([], v1.RandomApply([v1.ToTensor()]), "RandomApply holds a transform that converts"),
        ([], v1.RandomChoice([v1.Resize((8, 8)), v1.Resize((9, 9))]), "a batch has one shape"),
        ([v1.Resize(8)], v1.RandomCrop(9), "does not fit"),
        ([v1.ToTensor()], v1.Resize(8, antialias=False), "without antialiasing"),
        ([v1.ToTensor()], v2.RandAugment(), "only on PIL images and uint8"),
        ([v1.ToTensor(), v1.Normalize(MEAN, STD)], v1.ColorJitter(0.4), "after they have been normalised"),
        ([v1.ToTensor(), v1.RandomErasing()], v1.RandomHorizontalFlip(), "follows RandomErasing"),
        ([], timm_training(auto_augment="3a").transforms[2], "the operation GaussianBlurRand"),
        ([], timm_training(train_crop_mode="rkrc").transforms[0], "draws a scale"),
    ],
)
def test_what_stands_in_the_way_is_named(before, culprit, message):
    with pytest.raises(Untranslatable, match=message) as caught:
        translate(v1.Compose([v1.Compose([*before, culprit]), v2.ToImage()]))
    assert caught.value.transform is culprit


def test_a_transform_must_give_tensors():
    with pytest.raises(Untranslatable, match="Resize gives PIL images"):
        translate(v1.Resize(8))


class Darken:
    def __init__(self, amount):
        self.amount = amount

    def __call__(self, image):
        return image.point(lambda value: max(value - self.amount, 0))


class DarkenStage(SampleStage):
    def __init__(self, amount):
        self.amount = amount

    def draw(self, draws):
        return self.amount

    @staticmethod
    def apply(source, target, amount):
        for at in range(target.size):
            target.flat[at] = max(source.flat[at] - amount, 0)


def test_a_registered_transform_runs_as_its_stage(path):
    register_transform(Darken)(lambda given: DarkenStage(given.amount))
    assert_same(path, v1.Compose([Darken(70), v1.CenterCrop(20), v1.ToTensor()]), 0)
    with pytest.raises(Untranslatable, match="Darken is supported only on PIL images and uint8"):
        translate(v1.Compose([v1.ToTensor(), Darken(1)]))
    register_transform(Darken, lambda given: given)
    with pytest.raises(TypeError, match="registered for Darken returned"):
        translate(Darken(1))
    with pytest.raises(ConfigError, match="give the transform's class"):
        register_transform(Darken(1), T.Grayscale)
