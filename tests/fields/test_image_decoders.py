"""Pixels, against libjpeg-turbo and OpenCV's resize of the same stored bytes."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import RandomResizedCrop

from ffcv_pipeline import Loader
from ffcv_pipeline.errors import ConfigError, DatasetError, PipelineError
from ffcv_pipeline.fields.decoders import (
    CenterCropRGBImageDecoder,
    RandomResizedCropRGBImageDecoder,
    SimpleRGBImageDecoder,
)
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.transforms import RandomHorizontalFlip
from tests.support.pictures import picture, write_images
from tests.support.stored import AS_IMAGES, FixedCrop, decode, encode, load_images, psnr, resized_by_opencv, write_jpegs

SIZES = [(1, 1), (1, 40), (40, 1), (3, 4), (7, 5), (16, 16), (17, 33), (33, 500), (500, 33), (95, 130), (375, 500)]
RESTARTS = [1, 0, 2, 7, 100]


def centre(image, ratio):
    side = int(ratio * min(image.shape[:2]))
    return (image.shape[0] - side) // 2, (image.shape[1] - side) // 2, side, side


@pytest.fixture(scope="module")
def croppers(tmp_path_factory):
    """For each of SIZES, its pixels and a loader of it: raw, and as a JPEG with each of RESTARTS."""
    folder, decoder, result = tmp_path_factory.mktemp("crops"), FixedCrop((1, 1)), []
    for index, size in enumerate(SIZES):
        image = picture(index, *size)
        jpegs = [encode(image, 90, restart) for restart in RESTARTS]
        paths = write_images(folder / f"{index}.raw", [image]), folder / f"{index}.jpeg"
        write_jpegs(paths[1], [(jpeg, *size) for jpeg in jpegs])
        pipelines = {"image": [decoder], "label": None}
        loaders = [Loader(path, 8, 1, pipelines=pipelines, custom_fields=AS_IMAGES, drop_last=False) for path in paths]
        result.append((image, decode(jpegs[0]), *loaders))
    return decoder, result


@given(st.data())
def test_any_crop_of_any_image_to_any_size(croppers, data):
    decoder, cases = croppers
    image, decoded, raw_loader, jpeg_loader = cases[data.draw(st.integers(0, len(cases) - 1))]
    height, width = (data.draw(st.integers(1, side) | st.just(side)) for side in image.shape[:2])
    top, left = data.draw(st.integers(0, image.shape[0] - height)), data.draw(st.integers(0, image.shape[1] - width))
    decoder.scale = crop = (top, left, height, width)
    decoder.output_size = size = data.draw(st.tuples(st.integers(1, 300), st.integers(1, 300)))

    [(raw,)], [(jpegs,)] = raw_loader, jpeg_loader
    assert np.abs(raw[0].astype(int) - resized_by_opencv(image, crop, size)).max() <= 1
    assert psnr(jpegs[0], resized_by_opencv(decoded, crop, size)) > 42
    assert (jpegs == jpegs[0]).all(), "restart markers must not change a pixel"


@pytest.mark.parametrize("size", [(24, 24), (64, 64), (160, 160)])
def test_centre_crop(image_file, size):
    reader = Reader(image_file)
    images = load_images(image_file, CenterCropRGBImageDecoder(size, 0.875))
    expected = [resized_by_opencv(image, centre(image, 0.875), size) for image, _ in reader]
    ratios = [psnr(*pair) for pair in zip(images, expected, strict=True)]
    assert np.median(ratios) > 48 and min(ratios) > 45


@pytest.mark.parametrize("quality", [1, 30, 75, 90, 100])
def test_noise_and_hard_edges_at_every_quality(tmp_path, quality):
    random = np.random.default_rng(quality)
    greys = [random.integers(0, 256, (64, 80)), random.integers(0, 2, (64, 80)) * 255]
    greys += [np.add.outer(np.arange(64) // n, np.arange(80) // m) % 2 * 255 for n in (1, 4, 99) for m in (1, 2, 4, 8)]
    jpegs = [encode(np.dstack([grey] * 3).astype(np.uint8), quality) for grey in greys]
    images = load_images(write_jpegs(tmp_path / "f", [(jpeg, 64, 80) for jpeg in jpegs]), SimpleRGBImageDecoder())
    assert np.abs(images.astype(int) - [decode(jpeg) for jpeg in jpegs]).max() <= 1


@pytest.mark.parametrize("mode", ["raw", "jpg"])
@pytest.mark.parametrize("interpolation", ["area", "bilinear", "bicubic"])
def test_flat_grey_is_exact(tmp_path, mode, interpolation):
    greys = [np.full((70 + grey, 3000 if grey == 201 else 90, 3), grey, np.uint8) for grey in range(0, 256, 3)]
    path = write_images(tmp_path / "f", greys, write_mode=mode)
    for size in [(1, 2), (37, 41), (200, 160)]:
        images = load_images(path, RandomResizedCropRGBImageDecoder(size, interpolation=interpolation))
        assert all((image == stored[0, 0]).all() for image, (stored, _) in zip(images, Reader(path), strict=True))


@pytest.mark.parametrize("size", [(1, 1), (5, 9), (32, 32), (33, 47)])
def test_raw_at_its_own_size_is_exact_also_mirrored(tmp_path, size):
    images = np.random.default_rng(0).integers(0, 256, (5, *size, 3), np.uint8)
    path = write_images(tmp_path / "f", images)
    assert (load_images(path, SimpleRGBImageDecoder()) == images).all()
    assert (load_images(path, SimpleRGBImageDecoder(), RandomHorizontalFlip(1)) == images[:, :, ::-1]).all()
    twice = load_images(path, SimpleRGBImageDecoder(), RandomHorizontalFlip(1), RandomHorizontalFlip(1))
    assert (twice == images).all()


def test_a_fused_flip_only_mirrors(image_file):
    plain = load_images(image_file, RandomResizedCropRGBImageDecoder((45, 51)), seed=1)
    flipped = load_images(image_file, RandomResizedCropRGBImageDecoder((45, 51)), RandomHorizontalFlip(), seed=1)
    mirrored = (flipped == plain[:, :, ::-1]).all(axis=(1, 2, 3))
    assert (mirrored ^ (flipped == plain).all(axis=(1, 2, 3))).all() and 12 < mirrored.sum() < 36


def test_a_large_image(tmp_path):
    image = cv2.resize(picture(0, 400, 430), (4300, 4000))
    path = write_images(tmp_path / "f", [image], write_mode="jpg")
    [loaded] = load_images(path, CenterCropRGBImageDecoder((224, 224), 1))
    assert psnr(loaded, resized_by_opencv(Reader(path)[0][0], centre(image, 1), (224, 224))) > 48


def test_other_kinds_of_jpeg(tmp_path):
    image = picture(3, 70, 90)
    sampling = cv2.IMWRITE_JPEG_SAMPLING_FACTOR
    jpegs = [
        encode(image, 90, 0, cv2.IMWRITE_JPEG_PROGRESSIVE, 1),
        encode(image, 90, 1, cv2.IMWRITE_JPEG_OPTIMIZE, 1),
        encode(image, 90, 1, sampling, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
        encode(image, 90, 0, sampling, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411),
        cv2.imencode(".jpg", image[..., 0])[1],
        np.append(encode(image), np.full(100, 0xFF, np.uint8)),
    ]
    path = write_jpegs(tmp_path / "f", [(jpeg, 70, 90) for jpeg in jpegs] * 6)
    images = load_images(path, CenterCropRGBImageDecoder((40, 40), 1))
    for loaded, jpeg in zip(images, jpegs * 6, strict=True):
        assert psnr(loaded, resized_by_opencv(decode(jpeg), centre(image, 1), (40, 40))) > 48


def without_a_segment(jpeg):
    first = jpeg.index(b"\xff\xd3")
    return jpeg[:first] + jpeg[jpeg.index(b"\xff\xd4", first) :]


@pytest.mark.parametrize(
    ("restart", "damage"),
    [
        (1, lambda jpeg: jpeg[: len(jpeg) // 2]),
        (0, lambda jpeg: jpeg[: len(jpeg) // 2]),
        (0, lambda jpeg: jpeg[: len(jpeg) // 2] + b"\xff\xd9"),
        (1, lambda jpeg: jpeg[:1500] + bytes(300) + jpeg[1800:]),
        (1, without_a_segment),
        (1, lambda jpeg: b"not a JPEG at all"),
        (1, lambda jpeg: encode(picture(0, 71, 90)).tobytes()),
    ],
)
def test_a_damaged_jpeg_is_named(tmp_path, restart, damage):
    jpeg = encode(picture(0, 70, 90), 90, restart).tobytes()
    path = write_jpegs(tmp_path / "f.ffcv", [(data, 70, 90) for data in (jpeg, jpeg, damage(jpeg))])
    with pytest.raises(DatasetError, match=r"f\.ffcv: sample 2 cannot be decoded.*write the file again"):
        load_images(path, SimpleRGBImageDecoder())


@pytest.mark.parametrize(("height", "width"), [(200, 250), (20, 250)])
def test_random_crops_are_distributed_as_torchvisions(tmp_path, height, width):
    """Red and green give a pixel's coordinates, and enlarging keeps the corners of a crop."""
    rows, columns = np.mgrid[:height, :width]
    path = write_images(tmp_path / "f", [np.dstack([rows, columns, rows]).astype(np.uint8)])
    loader = Loader(path, 50, indices=[0] * 2000, seed=0, pipelines={"image": [RandomResizedCropRGBImageDecoder(256)]})
    corners = np.concatenate([images[:, [0, -1], [0, -1], :2].astype(int) for images, _ in loader])
    ours = np.hstack([corners[:, 0], corners[:, 1] - corners[:, 0] + 1])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        image = torch.empty(3, height, width)
        theirs = np.array([RandomResizedCrop.get_params(image, (0.08, 1), (0.75, 4 / 3)) for _ in range(2000)])
    for column in range(4):
        shares = [(crops[:, column, None] <= np.arange(256)).mean(axis=0) for crops in (ours, theirs)]
        assert np.abs(shares[0] - shares[1]).max() < 0.06  # Kolmogorov and Smirnov's bound at about 0.1%.


def test_attributes_can_change_between_epochs(image_file):
    decoder = RandomResizedCropRGBImageDecoder((20, 30))
    loader = Loader(image_file, 8, pipelines={"image": [decoder]})
    code, batches = loader.code, iter(loader)
    decoder.output_size, decoder.scale, decoder.ratio = (64, 64), (1, 1), (0.01, 100)
    assert {images.shape for images, _ in batches} == {(8, 20, 30, 3)}
    assert {images.shape for images, _ in loader} == {(8, 64, 64, 3)}
    assert loader.code == code
    decoder.output_size = (0, 3)
    with pytest.raises(ConfigError, match="output_size"):
        iter(loader)


@pytest.mark.parametrize("crop", [(-1, 0, 5, 5), (0, 0, 0, 5), (0, 0, 5, 5000)])
def test_a_users_crop_must_lie_in_the_image(image_file, crop):
    decoder = FixedCrop((8, 8))
    decoder.scale = crop
    with pytest.raises(PipelineError, match=r"not inside an image.*FixedCrop"):
        load_images(image_file, decoder)


@pytest.mark.parametrize(
    "make",
    [
        lambda: RandomResizedCropRGBImageDecoder((8, 8, 3)),
        lambda: RandomResizedCropRGBImageDecoder((8, 8), scale=(1, 0.5)),
        lambda: RandomResizedCropRGBImageDecoder((8, 8), ratio=(0, 1)),
        lambda: RandomResizedCropRGBImageDecoder((8, 8), interpolation="nearest"),
        lambda: CenterCropRGBImageDecoder((8, 8), 256 / 224),
        lambda: CenterCropRGBImageDecoder((8, 8), 0),
        lambda: CenterCropRGBImageDecoder("big", 1),
    ],
)
def test_bad_arguments(make):
    with pytest.raises(ConfigError, match="RGBImageDecoder: "):
        make()
