"""Crops of baseline JPEGs as people have them, against Pillow."""

import io
import re

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from ffcv_pipeline.kernels.decode import MAX_STRIP_BYTES
from ffcv_pipeline.kernels.jpeg.indexing import make_index
from ffcv_pipeline.kernels.jpeg.sizes import read_sizes
from ffcv_pipeline.kernels.sample import DAMAGED, DONE, UNSUPPORTED
from tests.kernels.calling import (
    SAMPLINGS,
    Decoder,
    jpeg_of,
    random_crop,
    saved,
    textured,
    with_index,
    with_orientation,
    with_segment,
)

SIZE = (203, 277)


IMAGE = textured(*SIZE)


@pytest.fixture(scope="module")
def decode():
    return Decoder()


def by_pillow(jpeg, crop, shape):
    top, left, height, width = crop
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(jpeg))).convert("RGB" if shape[2] == 3 else "L")
    resized = image.crop((left, top, left + width, top + height)).resize(shape[1::-1], Image.BILINEAR)
    return np.asarray(resized).reshape(shape)


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize(("quality", "optimise"), [(30, True), (90, False), (100, True)])
def test_pixels_are_pillows_and_the_same_wherever_the_starts_come_from(decode, sampling, quality, optimise):
    plain, *others = (jpeg_of(IMAGE, sampling, quality, restart, optimise) for restart in (0, 1, 5, 70))
    random, decibels = np.random.default_rng(0), []
    for crop in [(0, 0, *SIZE), *(random_crop(random, SIZE) for _ in range(8))]:
        shape = (*random.integers(20, 70, 2), 3)
        result, pixels = decode(plain, SIZE, crop, shape)
        assert result == DONE
        decibels.append(cv2.PSNR(pixels, by_pillow(plain, crop, shape)))
        for jpeg in (*others, with_index(plain)):
            result, again = decode(jpeg, SIZE, crop, shape)
            assert result == DONE and np.array_equal(again, pixels)
    assert np.median(decibels) > 50 and min(decibels) > 46


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_small_and_narrow_images_and_luma_alone(decode, sampling):
    for size in [(1, 5), (8, 8), (9, 17), (200, 7), (3, 270)]:
        jpeg = jpeg_of(IMAGE[-size[0] :, : size[1]], sampling)
        for channels in (3, 1):
            result, pixels = decode(jpeg, size, shape=(*size, channels))
            assert result == DONE
            assert np.abs(pixels.astype(int) - by_pillow(jpeg, (0, 0, *size), pixels.shape)).max() <= 4


@pytest.mark.parametrize("tag", range(1, 9))
def test_exif_orientations(decode, tag):
    jpeg = with_orientation(jpeg_of(IMAGE, "422"), tag, "<>"[tag % 2])
    data = np.frombuffer(jpeg, np.uint8)
    ((height, width, orientation),) = read_sizes([data.ctypes.data], [len(data)]).tolist()
    assert (width, height, orientation) == (*ImageOps.exif_transpose(Image.open(io.BytesIO(jpeg))).size, tag)
    for mirror, shape in [(0, (40, 56, 3)), (1, (40, 56, 3)), (1, (33, 20, 1))]:
        result, pixels = decode(
            jpeg, (height, width), crop := (11, 60, 150, 120), shape, orientation=tag, mirror=mirror
        )
        wanted = by_pillow(jpeg, crop, shape)
        assert result == DONE and cv2.PSNR(pixels, wanted[:, ::-1].copy() if mirror else wanted) > 49


def test_sizes_of_other_files():
    image, baseline = Image.fromarray(IMAGE), jpeg_of(IMAGE)
    files = [saved(image, "JPEG", progressive=True), saved(image.convert("CMYK"), "JPEG")]
    files += [with_segment(baseline, 0xE1, b"Exif\0\0II*\0\xff\xff\xff\xff"), with_orientation(baseline, 9)]
    files += [saved(image, "PNG"), baseline[:170], b"\xff"]
    arrays = [np.frombuffer(file, np.uint8) for file in files]
    rows = read_sizes([array.ctypes.data for array in arrays], [len(array) for array in arrays])
    assert rows.tolist() == [(*SIZE, 1)] * 4 + [(0, 0, 1)] * 3


def adobe(jpeg, transform):
    without_jfif = jpeg[:2] + jpeg[20:]
    return with_segment(without_jfif, 0xEE, b"Adobe\0\x64\0\0\0\0" + bytes([transform]))


def test_headers_that_it_covers_and_those_that_it_leaves_to_the_libraries(decode):
    plain, image = jpeg_of(IMAGE, "444"), Image.fromarray(IMAGE)
    renumbered = plain.replace(b"\1\x11\0\2\x11\1\3\x11\1", b"\0\x11\0\1\x11\1\2\x11\1")
    renumbered = renumbered.replace(b"\3\1\0\2\x11\3\x11\0\x3f", b"\3\0\0\1\x11\2\x11\0\x3f")
    assert renumbered != plain
    for jpeg in (adobe(plain, 1), renumbered, with_segment(plain, 0xE2, bytes(60_000)), plain + b"a trailer"):
        result, pixels = decode(jpeg, SIZE)
        assert result == DONE and np.array_equal(pixels, decode(plain, SIZE)[1])
    others = saved(image, "JPEG", progressive=True), saved(image.convert("CMYK"), "JPEG"), saved(image, "PNG")
    for data in (*others, adobe(plain, 0), saved(image, "JPEG", keep_rgb=True), jpeg_of(IMAGE, "411")):
        assert decode(data, SIZE)[0] == UNSUPPORTED and make_index(data, *SIZE) is None


def test_a_flat_image_whose_lanes_never_fall_into_step(decode):
    size = (900, 1000)
    result, pixels = decode(jpeg_of(np.full((*size, 3), 77, np.uint8), "444"), size, (700, 10, 190, 900), (8, 8, 3))
    assert result == DONE and (pixels == 77).all()


@pytest.mark.parametrize("sampling", ["444", "420"])
def test_a_large_crop_is_decoded_in_strips(decode, sampling):
    size, crop, shape = (2000, 2100), (5, 9, 1990, 2080), (100, 90, 3)
    jpeg = jpeg_of(cv2.resize(IMAGE, size[::-1]), sampling, 75)
    result, pixels = decode(jpeg, size, crop, shape)
    assert result == DONE and cv2.PSNR(pixels, by_pillow(jpeg, crop, shape)) > 50
    assert decode.workspace["size"] < 2 * MAX_STRIP_BYTES
    result, pixels = decode(jpeg, size, crop, (12, 90, 3))  # Its strips are lower than a band.
    assert result == DONE and cv2.PSNR(pixels, by_pillow(jpeg, crop, pixels.shape)) > 50
    assert decode.workspace["size"] < 3 * MAX_STRIP_BYTES


def test_views_share_a_scan(decode):
    jpeg = np.frombuffer(jpeg_of(IMAGE, "444"), np.uint8).copy()
    views = [((top, 30, 40, 100), (16, 16, 3)) for top in (60, 0, 160, 100)]
    alone = [decode(jpeg, SIZE, *view)[1] for view in views]
    np.testing.assert_array_equal([pixels for _, pixels in decode.views(jpeg, SIZE, views)], alone)
    jpeg[1000:] = 0  # A later view of the same sample does not read these again, but the next sample does.
    np.testing.assert_array_equal(decode.run(jpeg, SIZE, *views[2])[1], alone[2])
    assert decode(jpeg, SIZE, *views[2])[0] == DAMAGED


@pytest.mark.parametrize("restart", [0, 7])
def test_damage_is_found(decode, restart):
    jpeg = jpeg_of(IMAGE, "444", 95, restart)
    middle = len(jpeg) // 2
    for broken in (jpeg[:middle], jpeg[:middle] + jpeg[-2:], jpeg[:middle] + b"\xff\0" * 9 + jpeg[middle:]):
        assert decode(broken, SIZE, allows_excess=1)[0] == DAMAGED and make_index(broken, *SIZE) is None
    excess = jpeg[:-2] + b"\1\2\3" + jpeg[-2:]
    assert decode(excess, SIZE)[0] == DAMAGED
    for result, pixels in (decode(excess, SIZE, allows_excess=1), decode(with_index(excess), SIZE, allows_excess=1)):
        assert result == DONE and np.array_equal(pixels, decode(jpeg, SIZE)[1])


def test_a_cut_or_a_stray_marker_below_the_crop_is_found_too(decode):
    jpeg = jpeg_of(IMAGE, "444", 95)
    for broken in (jpeg[:-500], re.sub(rb"(?s).{2}(?=.{500}$)", b"\xff\xd3", jpeg, count=1)):
        assert decode(broken, SIZE, (0, 0, 8, 8))[0] == DAMAGED
