"""Resize, CenterCrop and the filters against Pillow, on decoded images and folded into the decoder."""

import numpy as np
import pytest
import torchvision.transforms as v1
from PIL import Image, ImageOps
from torchvision.transforms import InterpolationMode, v2

from ffcv_pipeline import Loader
from ffcv_pipeline import transforms as T
from ffcv_pipeline.errors import PipelineError
from ffcv_pipeline.fields.decoders import RandomResizedCropRGBImageDecoder, SimpleRGBImageDecoder
from ffcv_pipeline.pipeline import PipelineSpec
from tests.support.pictures import picture, write_images
from tests.support.stored import psnr
from tests.transforms.helpers import array_file, distance, epoch, noise, repeated

IMAGE = picture(1, 45, 70)
FILTERS = ["bilinear", "bicubic", "lanczos"]


def on_pil(transform, image=IMAGE):
    return np.asarray(transform(Image.fromarray(image)))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return array_file(tmp_path_factory.mktemp("resizing") / "a.ffcv", [IMAGE])


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A folder with a JPEG in each EXIF orientation."""
    folder = tmp_path_factory.mktemp("photos")
    for tag in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = tag
        image = Image.fromarray(picture(tag, 50 + 11 * tag, 171 - 13 * tag))
        (folder / str(tag)).mkdir()
        image.save(folder / str(tag) / "a.jpg", exif=exif, quality=95, subsampling=tag % 3)
    return folder


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize(("size", "max_size"), [(20, None), ([97], None), ((45, 9), None), (30, 40), (None, 33)])
def test_resize(path, name, size, max_size):
    expected = on_pil(v2.Resize(size, InterpolationMode(name), max_size))
    assert distance(epoch(path, [T.Resize(size, name, max_size)])[0], expected) <= 2


@pytest.mark.parametrize("size", [1, 20, 21, 22, 23, (46, 73), (48, 68), (44, 71)])
def test_center_crop(path, size):
    assert distance(epoch(path, [T.CenterCrop(size)])[0], on_pil(v1.CenterCrop(size))) == 0


@pytest.mark.parametrize("channels", [1, 3])
def test_grayscale(path, channels):
    assert distance(epoch(path, [T.Grayscale(channels)])[0], np.atleast_3d(on_pil(v1.Grayscale(channels)))) == 0


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize(("size", "crop"), [(37, 30), (150, (33, 140)), (24, (21, 40))])
def test_the_decoder_resizes_and_crops_at_pillows_fractions_of_a_pixel(photos, name, size, crop):
    stages = [SimpleRGBImageDecoder(), T.Resize(size, name), T.CenterCrop(crop), T.RandomHorizontalFlip(1)]
    loader = Loader(photos, 8, pipelines={"image": stages, "label": None})
    [(images,)] = loader
    original = v1.Compose([v1.Resize(size, InterpolationMode(name)), v1.CenterCrop(crop), ImageOps.mirror])
    for image, file in zip(images, sorted(photos.glob("*/*")), strict=True):
        assert psnr(image, np.asarray(original(ImageOps.exif_transpose(Image.open(file))))) > 45
    assert list(loader.pipelines["image"]) == stages


@pytest.mark.parametrize("name", ["area", *FILTERS])
@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_folding_does_not_change_the_pixels(tmp_path, name, mode):
    image = noise((45, 70, 3))
    path = write_images(tmp_path / "a.ffcv", [image], write_mode="raw")
    for size in (17, 44, 120):
        resize, crop = T.Resize(size, name), T.RandomCrop(15, 20, fill=7, padding_mode=mode)
        decoder = SimpleRGBImageDecoder()
        branch = PipelineSpec(decoder, transforms=[])  # The decoded image must exist, so nothing is folded.
        pipelines = {"image": [decoder, resize, crop], "label": None, "whole": branch}
        [(apart, _)] = Loader(path, 60, pipelines=pipelines, indices=[0] * 60, seed=0)
        assert distance(repeated(path, 60, SimpleRGBImageDecoder(), resize, crop), apart) <= 1


def test_a_crop_that_does_not_fit_an_image_of_a_folder(photos):
    with pytest.raises(PipelineError, match=r"does not fit in 61 x .*pad_if_needed"):
        epoch(photos, [SimpleRGBImageDecoder(), T.RandomCrop(62)])


def test_random_interpolation_is_bilinear_or_bicubic_for_each_image(tmp_path):
    path = write_images(tmp_path / "a.ffcv", [noise((45, 70, 3))], write_mode="raw")
    for make in (RandomResizedCropRGBImageDecoder, T.RandomResizedCrop):
        drawn, *fixed = (repeated(path, 400, make((9, 9), interpolation=name)) for name in ("random", *FILTERS[:2]))
        bilinear, bicubic = ((drawn == images).all(axis=(1, 2, 3)) for images in fixed)
        assert (bilinear != bicubic).all() and 160 < bilinear.sum() < 240
