"""What every transform promises."""

import numpy as np
import pytest

from ffcv_pipeline import transforms as T
from ffcv_pipeline.errors import ConfigError, PipelineError
from tests.transforms.helpers import array_file, epoch, noise

# Each stage's arguments, and then wrong values for some of them.
IMAGE_STAGES = {
    T.AutoAugment: ({"interpolation": "bicubic"}, {"policy": "mnist", "interpolation": "lanczos", "fill": -1}),
    T.CenterCrop: ({"size": (5, 4)}, {"size": 0, "fill": "red"}),
    T.ColorJitter: (
        {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1},
        {"brightness": -1, "contrast": (2, 1), "saturation": "x", "hue": 0.6, "p": 2},
    ),
    T.Cutout: ({"crop_size": 1}, {"crop_size": -1, "fill": "red"}),
    T.GaussianBlur: ({"kernel_size": 23}, {"kernel_size": 4, "sigma": 0, "p": -1}),
    T.Grayscale: ({"num_output_channels": 3}, {"num_output_channels": 2}),
    T.ImageCutMix: ({"same_lambda": False}, {"alpha": -1}),
    T.ImageMixup: ({"alpha": 1, "same_lambda": False}, {"alpha": np.nan}),
    T.ImageMixupOrCutMix: ({"mixup_alpha": 1, "cutmix_alpha": 1}, {"cutmix_alpha": -1, "cutmix_prob": 2}),
    T.Poison: (
        {"mask": [9, 9, 9], "alpha": 0.5, "indices": [1, 10]},
        {"mask": None, "alpha": [1, 2], "indices": [-1], "clamp": (9, 1)},
    ),
    T.RandAugment: ({"num_ops": 5}, {"num_ops": -1, "magnitude": 31, "interpolation": "lanczos", "fill": 300}),
    T.RandomAffine: (
        {"degrees": 30, "translate": (0.2, 0.2), "scale": (0.5, 2), "shear": 10, "interpolation": "bicubic"},
        {"degrees": -1, "translate": 0.1, "scale": (0, 1), "shear": (1, 2, 3), "center": 3, "fill": 256},
    ),
    T.RandomApply: ({"transforms": [T.RandomVerticalFlip(), T.GaussianBlur(3)]}, {"transforms": [len], "p": 2}),
    T.RandomBrightness: ({"magnitude": 0.5}, {"magnitude": -1, "p": 2}),
    T.RandomChoice: (
        {"transforms": [T.RandomRotation(90), [T.Cutout(1), T.RandomGrayscale(1)]]},
        {"transforms": [], "p": (1, 2, 3)},
    ),
    T.RandomContrast: ({"magnitude": 0.5}, {"magnitude": None}),
    T.RandomCrop: (
        {"size": (5, 4), "padding": 2, "pad_if_needed": True, "padding_mode": "reflect"},
        {"size": 0, "padding": (1, 2, 3), "padding_mode": "wrap", "fill": {}},
    ),
    T.RandomErasing: ({"value": "random"}, {"p": 2, "scale": (0, 2), "ratio": (0, 1), "value": "noise", "count": 0}),
    T.RandomGrayscale: ({"p": 0.5}, {"p": 2}),
    T.RandomHorizontalFlip: ({}, {"flip_prob": 2}),
    T.RandomResizedCrop: ({"scale": (0.1, 1), "ratio": (0.5, 2), "size": 6}, {"scale": (1, 0), "ratio": 1, "size": 0}),
    T.RandomRotation: ({"degrees": 45}, {"degrees": (2, 1), "expand": True, "interpolation": "area"}),
    T.RandomSaturation: ({"magnitude": 0.5}, {"p": "often"}),
    T.RandomSolarize: ({"threshold": 128}, {"threshold": 256}),
    T.RandomTranslate: ({"padding": 3}, {"padding": 1.5}),
    T.RandomVerticalFlip: ({}, {"p": -0.1}),
    T.Resize: ({"size": (6, 6), "interpolation": "lanczos"}, {"size": 0, "max_size": 9, "antialias": False}),
    T.TimmRandAugment: ({"config": "rand-m9-n4-mstd0.5-inc1"}, {"config": "rand-x1", "interpolation": "area"}),
    T.TrivialAugmentWide: ({"interpolation": "bilinear"}, {"num_magnitude_bins": 1}),
}
LABEL_STAGES = {
    T.LabelCutMix: ({}, {"alpha": -1}),
    T.LabelMixup: ({"alpha": 1, "same_lambda": True}, {"alpha": "1"}),
    T.LabelMixupOrCutMix: ({"mixup_alpha": 1, "cutmix_alpha": 1}, {"mixup_alpha": -1}),
    T.MixupToOneHot: ({"num_classes": 3}, {"num_classes": 0}),
    T.ReplaceLabel: ({"indices": [1], "new_label": 2}, {"indices": [0.5], "new_label": "cat"}),
}
PLUMBING = {T.Convert, T.ModuleWrapper, T.NormalizeImage, T.Squeeze, T.ToDevice, T.ToTensor, T.ToTorchImage, T.View}
PLUMBING |= {T.PerSample}
IN_THE_DECODER = {T.RandomIoUCrop, T.RandomShortestSize, T.RandomZoomOut, T.ScaleJitter}  # See test_detection.py.
MIXES = {T.ImageCutMix, T.ImageMixup, T.ImageMixupOrCutMix}
DRAW_NOTHING = {T.CenterCrop, T.Grayscale, T.Poison, T.Resize}
RESULT_SIZES = {T.CenterCrop: (5, 4), T.RandomCrop: (5, 4), T.RandomResizedCrop: (6, 6), T.Resize: (6, 6)}
SIZES = [(1, 1), (1, 7), (7, 1), (2, 3), (19, 37)]
every_image_stage = pytest.mark.parametrize("cls", IMAGE_STAGES, ids=lambda cls: cls.__name__)


def make(cls):
    return cls(**IMAGE_STAGES[cls][0])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sizes")
    return {size: array_file(folder / f"{index}.ffcv", noise((21, *size, 3))) for index, size in enumerate(SIZES)}


def test_the_tables_cover_every_transform():
    assert {getattr(T, name) for name in T.__all__} == {*IMAGE_STAGES, *LABEL_STAGES, *PLUMBING, *IN_THE_DECODER}


@every_image_stage
def test_any_size_and_a_last_batch_of_one(files, cls):
    for size, path in files.items():
        images = epoch(path, [make(cls)], batch_size=10)
        expected = RESULT_SIZES.get(cls, size)
        assert (images.shape, images.dtype) == ((21, *expected, 3), np.uint8)


@every_image_stage
def test_only_the_seed_decides(files, cls):
    path = files[19, 37]
    first = epoch(path, [make(cls)], batch_size=10)
    assert (first != noise(first.shape)).any()
    assert (first == epoch(path, [make(cls)], batch_size=10 if cls in MIXES else 4, num_workers=3)).all()
    assert (first == epoch(path, [make(cls)], batch_size=10, seed=1)).all() == (cls in DRAW_NOTHING)


@every_image_stage
def test_a_subclass_that_calls_super_gives_the_same(files, cls):
    class Subclass(cls):
        def generate_code(self):
            return super().generate_code()

    assert (epoch(files[19, 37], [Subclass(**IMAGE_STAGES[cls][0])]) == epoch(files[19, 37], [make(cls)])).all()


@every_image_stage
def test_a_tensor_is_refused(files, cls):
    with pytest.raises(PipelineError, match=rf"{cls.__name__}.*before ToTensor"):
        epoch(files[2, 3], [T.ToTensor(), make(cls)])


@pytest.mark.parametrize("cls", IMAGE_STAGES | LABEL_STAGES, ids=lambda cls: cls.__name__)
def test_bad_arguments_are_refused_at_construction(cls):
    good, bad = (IMAGE_STAGES | LABEL_STAGES)[cls]
    for name, value in bad.items():
        with pytest.raises(ConfigError, match=rf"{cls.__name__}: {name} is .*; give"):
            cls(**good | {name: value})


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([T.Cutout(20)], "does not fit in 19 x 37"),
        ([T.Cutout(2, (1, 2))], "does not suit images of 3 channels"),
        ([T.RandomTranslate(2, 256)], "outside the range of uint8"),
        ([T.RandomCrop(22, 1)], "pad_if_needed"),
        ([T.Poison(np.ones((4, 4, 3)), np.ones((4, 4)), [0])], "do not fit images"),
        ([T.Convert(np.float32), T.GaussianBlur(3)], "uint8"),
        ([T.Convert(np.float32), T.RandAugment()], "uint8"),
        ([T.RandomApply([T.Resize(5)])], r"would give uint8 of shape \(19, 37, 3\) or .* one shape"),
        ([T.RandomApply([T.ImageMixup(1, True)])], "one array at a time, but has ImageMixup"),
        ([T.RandomChoice([T.ToTensor()])], "but has ToTensor"),
        ([T.RandomChoice([T.Cutout(20)])], "for its Cutout, .*does not fit"),
        ([T.LabelMixup(1, True)], "one label a sample"),
        ([T.MixupToOneHot(3)], "Put LabelMixup"),
        ([T.ReplaceLabel([0], 0.5)], "cannot hold"),
    ],
)
def test_a_stage_that_does_not_suit_its_input_says_why(files, stages, message):
    with pytest.raises(PipelineError, match=message):
        epoch(files[19, 37], stages)
