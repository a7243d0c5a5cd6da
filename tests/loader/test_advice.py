"""Each error's advice is followed, and the result is compared with what NumPy or torchvision gives."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from ffcv_pipeline import Loader, imagenet_loader
from ffcv_pipeline import transforms as T
from ffcv_pipeline.errors import Error, PipelineError
from ffcv_pipeline.fields import BoxesField, IntField, MaskField, NDArrayField, RGBImageField, TextField, decoders
from ffcv_pipeline.fields.decoders import IntDecoder, MaskDecoder, NDArrayDecoder, SimpleRGBImageDecoder
from ffcv_pipeline.pipeline import Operation
from tests.support.operations import Calls
from tests.support.pictures import write_images, write_samples
from tests.transforms.helpers import noise

PIXELS = noise((4, 12, 12, 3))
TORCH = torch.from_numpy(PIXELS).permute(0, 3, 1, 2)
TENSOR, IMAGE, FLIP = T.ToTensor(), T.ToTorchImage(), T.RandomHorizontalFlip(1)
AS_IMAGES = [TENSOR, IMAGE]
SCALE, FLOAT = v2.ToDtype(torch.float32, scale=True), T.Convert(np.float32)
THEIR_FLIP, BRIGHTEN = v2.RandomHorizontalFlip(1), v2.ColorJitter((1.5, 1.5))
NORMALIZE, THEIR_NORMALIZE = T.NormalizeImage(127.5, 51, np.float32), v2.Normalize([0.5] * 3, [0.2] * 3)
NORMALIZED = (TORCH - 127.5) / 51
BRIGHT = v2.functional.adjust_brightness(TORCH, 1.5)
ANNOTATIONS = dict.fromkeys(["mask", "boxes", "record", "caption"])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    record = np.dtype("datetime64[s]")
    fields = {"image": RGBImageField(), "label": IntField(), "mask": MaskField("image"), "boxes": BoxesField("image")}
    fields |= {"record": NDArrayField(record, (1,)), "caption": TextField()}
    rest = np.float32([[1, 2, 5, 9]]), np.zeros(1, record), "a photo"
    samples = [(image, number, image[..., 0] % 4, *rest) for number, image in enumerate(PIXELS)]
    return write_samples(tmp_path_factory.mktemp("advice") / "a.ffcv", fields, samples)


def first(path, **pipelines):
    return next(iter(Loader(path, 4, 1, pipelines={"image": None, "label": None} | ANNOTATIONS | pipelines)))


def assert_close(found, expected):
    torch.testing.assert_close(torch.as_tensor(found).float(), torch.as_tensor(expected).float(), atol=0.03, rtol=0)


class Compiled(Operation):
    def declare_state_and_memory(self, state):
        return replace(state, jit_mode=True), None

    def generate_code(self):
        return lambda batch, memory: batch


IMAGE_ADVICE = [
    ([TENSOR, FLIP], "Put it before ToTensor()", [FLIP, TENSOR], PIXELS[:, :, ::-1].copy()),
    ([IMAGE], "Put ToTensor() before it", AS_IMAGES, TORCH),
    ([T.ToDevice("cpu")], "Put ToTensor() before it", [TENSOR, T.ToDevice("cpu")], PIXELS),
    ([TENSOR, Compiled()], "Put it before ToTensor()", [Compiled(), TENSOR], PIXELS),
    ([T.ToTensor], "Make one: ToTensor(...)", [TENSOR], PIXELS),
    ([TENSOR, torch.neg], "Wrap a function in ModuleWrapper", [TENSOR, T.ModuleWrapper(torch.neg)], -PIXELS),
    ([FLIP, SimpleRGBImageDecoder()], "must come first", [SimpleRGBImageDecoder(), FLIP], PIXELS[:, :, ::-1].copy()),
    (
        [FLOAT, T.RandomSolarize(0, 1)],
        "before NormalizeImage or Convert",
        [T.RandomSolarize(0, 1), FLOAT],
        255 - PIXELS,
    ),
    ([FLOAT, NORMALIZE], "Put it earlier", [NORMALIZE, FLOAT], NORMALIZED.permute(0, 2, 3, 1)),
    (
        [T.NormalizeImage(0, 1, torch.bfloat16)],
        "Put this stage after ToTensor()",
        [TENSOR, T.NormalizeImage(0, 1, torch.bfloat16)],
        PIXELS,
    ),
    ([T.Cutout(13)], "Lower crop_size", [T.Cutout(12)], 0 * PIXELS),
    ([T.RandomCrop(13)], "Lower size", [T.RandomCrop(12)], PIXELS),
    ([THEIR_FLIP], "Put ToTensor() and ToTorchImage() before it", [*AS_IMAGES, THEIR_FLIP], TORCH.flip(3)),
    (
        [Calls(np.copy), T.PerSample(THEIR_FLIP)],
        "Put ToTensor() and ToTorchImage() before it",
        [Calls(np.copy), *AS_IMAGES, T.PerSample(THEIR_FLIP)],
        TORCH.flip(3),
    ),
    ([TENSOR, THEIR_FLIP, IMAGE], "ToTorchImage() before it, and not after", [*AS_IMAGES, THEIR_FLIP], TORCH.flip(3)),
    (
        [TENSOR, SCALE, THEIR_NORMALIZE],
        "Put ToTorchImage() before",
        [TENSOR, SCALE, IMAGE, THEIR_NORMALIZE],
        NORMALIZED,
    ),
    ([*AS_IMAGES, IMAGE], "Keep only the first ToTorchImage()", AS_IMAGES, TORCH),
    ([*AS_IMAGES, THEIR_FLIP, IMAGE], "Keep only the first ToTorchImage()", [*AS_IMAGES, THEIR_FLIP], TORCH.flip(3)),
    ([*AS_IMAGES, FLOAT, THEIR_NORMALIZE], "scale=True) instead", [*AS_IMAGES, SCALE, THEIR_NORMALIZE], NORMALIZED),
    (
        [*AS_IMAGES, v2.Compose([v2.ToDtype(torch.float32), THEIR_NORMALIZE])],
        "scale=True) instead",
        [*AS_IMAGES, v2.Compose([SCALE, THEIR_NORMALIZE])],
        NORMALIZED,
    ),
    (
        [*AS_IMAGES, FLOAT, BRIGHTEN],
        "with v2.ToDtype(torch.float32, scale",
        [*AS_IMAGES, SCALE, BRIGHTEN],
        BRIGHT / 255,
    ),
    ([*AS_IMAGES, NORMALIZE, BRIGHTEN], "Normalise after it", [*AS_IMAGES, BRIGHTEN, NORMALIZE], (BRIGHT - 127.5) / 51),
    (
        [*AS_IMAGES, T.PerSample(v2.Compose([SCALE, THEIR_NORMALIZE, BRIGHTEN]))],
        "Normalise after it",
        [*AS_IMAGES, T.PerSample(v2.Compose([SCALE, BRIGHTEN, THEIR_NORMALIZE]))],
        (BRIGHT - 127.5) / 51,
    ),
    (
        [*AS_IMAGES, SCALE, NORMALIZE],
        "Divide its mean and std by 255",
        [*AS_IMAGES, SCALE, T.NormalizeImage(0.5, 0.2, np.float32)],
        NORMALIZED,
    ),
    (
        [*AS_IMAGES, SCALE, v2.Normalize([127.5] * 3, [51.0] * 3)],
        "Divide its mean and std by 255",
        [*AS_IMAGES, SCALE, THEIR_NORMALIZE],
        NORMALIZED,
    ),
    ([TENSOR, T.ModuleWrapper(print)], "Return the batch", [TENSOR, T.ModuleWrapper(lambda batch: batch)], PIXELS),
    ([TENSOR, T.PerSample(repr)], "Make it return a tensor", [TENSOR, T.PerSample(torch.clone)], PIXELS),
]


@pytest.mark.parametrize(("wrong", "advice", "mended", "expected"), IMAGE_ADVICE, ids=[row[1] for row in IMAGE_ADVICE])
def test_advice_about_images(path, wrong, advice, mended, expected):
    with pytest.raises(PipelineError, match=re.escape(advice)):
        first(path, image=wrong)
    assert_close(first(path, image=mended)[0], expected)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda scale: T.NormalizeImage(0.5 * scale, 0.2 * scale, np.float32), NORMALIZED.permute(0, 2, 3, 1)),
        (lambda scale: T.RandomSolarize(0.5 * scale, 1), np.where(PIXELS > 127, 255 - PIXELS, PIXELS)),
        (lambda scale: T.Cutout(12, 0.2 * scale), np.full_like(PIXELS, 51)),
    ],
    ids=["NormalizeImage", "RandomSolarize", "a fill"],
)
def test_advice_about_values_from_0_to_1(path, make, expected):
    with pytest.raises(Error, match="Multiply it by 255"):
        first(path, image=[make(1)])
    assert_close(first(path, image=[make(255)])[0], expected)


def test_advice_about_sizes(path, tmp_path):
    with pytest.raises(PipelineError, match="pad_if_needed=True"):
        first(path, image=[T.RandomCrop(13)])
    assert first(path, image=[T.RandomCrop(13, pad_if_needed=True)])[0].shape == (4, 13, 13, 3)

    uneven = write_images(tmp_path / "a.ffcv", [noise((8, 9, 3)), noise((10, 8, 3))])
    with pytest.raises(PipelineError, match=r"(?s)ResizeRGBImageDecoder.*RandomCrop.*batch_size=1") as raised:
        Loader(uneven, 2)
    for stages in ([decoders.ResizeRGBImageDecoder((8, 8))], [T.RandomCrop(8)], example_in(raised.value)["image"]):
        assert len(next(iter(Loader(uneven, 2, pipelines={"image": stages})))[0]) == 2
    assert [image.shape[1:3] for image, _ in Loader(uneven, 1)] == [(8, 9), (10, 8)]


def test_advice_about_labels(path):
    with pytest.raises(PipelineError, match=re.escape("Put Convert(np.float32) before it")):
        first(path, label=[T.ReplaceLabel([1], 0.5)])
    assert first(path, label=[FLOAT, T.ReplaceLabel([1], 0.5)])[0].ravel().tolist() == [0, 0.5, 2, 3]

    with pytest.raises(PipelineError, match="Put LabelMixup or LabelCutMix before it"):
        first(path, label=[T.MixupToOneHot(4)])
    for mixer in (T.LabelMixup(0, True), T.LabelCutMix(0)):
        assert_close(first(path, label=[mixer, T.MixupToOneHot(4)])[0], np.eye(4))

    with pytest.raises(PipelineError, match="Use IntDecoder"):
        first(path, label=[decoders.BytesDecoder()])
    assert first(path, label=[IntDecoder()])[0].ravel().tolist() == [0, 1, 2, 3]


def test_advice_about_annotations(path):
    with pytest.raises(PipelineError, match="moves_pixels to False"):
        first(path, image=[TENSOR, T.ModuleWrapper(torch.neg)], mask=[MaskDecoder()])
    still = T.ModuleWrapper(torch.neg)
    still.moves_pixels = False
    assert_close(first(path, image=[TENSOR, still], mask=[MaskDecoder()])[1], PIXELS[..., 0] % 4)

    with pytest.raises(PipelineError, match="giving None as its pipeline"):
        first(path, image=[T.ImageMixup(0, True)], mask=[])
    assert_close(first(path, image=[T.ImageMixup(0, True)], mask=None)[0], PIXELS)

    with pytest.raises(PipelineError, match='padding_mode="constant"'):
        first(path, image=[T.RandomCrop(12, 2, padding_mode="reflect")], boxes=[])
    assert len(first(path, image=[T.RandomCrop(12, 2, padding_mode="constant")], boxes=[])) == 2


def example_in(error):
    """The `pipelines` that the message shows, built from its text."""
    names = vars(T) | vars(decoders) | {"np": np, "device": "cpu", "mean": 127.5, "std": 51}
    return eval(str(error).partition("pipelines=")[2], names)


@pytest.mark.parametrize(
    "pipelines",
    [
        {"image": [IMAGE]},
        {"label": [IMAGE]},
        {"caption": [FLIP]},
        {"image": [*AS_IMAGES, T.PerSample(v2.RandomRotation(10))], "mask": [MaskDecoder(), TENSOR, T.ToDevice("cpu")]},
        {"image": [T.ImageCutMix()], "boxes": []},
        {"image": [T.RandomCrop(12, 2, padding_mode="edge")], "boxes": []},
    ],
)
def test_the_pipeline_that_an_error_shows_works(path, pipelines):
    with pytest.raises(PipelineError) as raised:
        first(path, **pipelines)
    assert len(first(path, **pipelines | example_in(raised.value))) == len(pipelines)


def test_no_error_shows_the_pipeline_that_it_refused(path):
    with pytest.raises(PipelineError, match=r"Keep this output as an array\.\s*$"):
        first(path, record=[NDArrayDecoder(), TENSOR])
    assert first(path, record=[NDArrayDecoder()])[0].dtype == "datetime64[s]"


def preset(path, transforms, **arguments):
    whole = {"scale": (1, 1), "ratio": (1, 1), "flip": False, "mean": 127.5, "std": 51} | arguments
    images, labels = next(iter(imagenet_loader(path, True, 4, 12, "cpu", transforms=transforms, **whole)))
    assert images.is_contiguous(memory_format=torch.channels_last)
    return images[labels.reshape(4, -1).argmax(1).argsort() if labels.ndim == 2 else labels.argsort()]


@pytest.mark.parametrize("mixing", [{}, {"cutmix_alpha": 1e-4, "seed": 3}], ids=["plain", "mixed"])
@pytest.mark.parametrize(
    ("wrong", "advice", "mended"),
    [
        ([THEIR_FLIP], "Put ToTensor() and ToTorchImage() before it", [*AS_IMAGES, THEIR_FLIP]),
        ([TENSOR, T.PerSample(THEIR_FLIP)], "Put ToTorchImage() before it", [*AS_IMAGES, T.PerSample(THEIR_FLIP)]),
        ([FLIP, NORMALIZE], "its mean and std instead", [FLIP]),
        (
            [*AS_IMAGES, SCALE, THEIR_FLIP],
            "v2.ToDtype(torch.uint8, scale=True)",
            [*AS_IMAGES, SCALE, THEIR_FLIP, v2.ToDtype(torch.uint8, scale=True)],
        ),
    ],
)
def test_advice_about_imagenet_loaders_transforms(path, wrong, advice, mended, mixing):
    with pytest.raises(Error, match=re.escape(advice)) as raised:
        preset(path, wrong, **mixing)
    assert "pipelines=" not in str(raised.value)
    found = preset(path, mended, **mixing)
    assert_close(found, preset(path, [FLIP], **mixing) if mixing else NORMALIZED.flip(3))
