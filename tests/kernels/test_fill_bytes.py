"""Any marker may follow any number of 0xFF bytes (ITU-T T.81, B.1.1.2)."""

import itertools
import re
import struct

import numpy as np
import pytest

from ffcv_pipeline.errors import DatasetError
from ffcv_pipeline.fields import RGBImageField
from ffcv_pipeline.inspection.verification import Verification
from ffcv_pipeline.reader import Reader
from tests.support.stored import AS_IMAGES, FixedCrop, decode, encode, load_images, write_jpegs
from tests.writer.helpers import patch, remove_checksums

SIZE = (70, 90)
NOISE = np.random.default_rng(0).integers(0, 256, (*SIZE, 3), np.uint8)


def filled(jpeg, counts, markers=rb"\xff[\xd0-\xd7\xd9]"):
    counts = itertools.cycle(counts)
    return re.sub(markers, lambda marker: b"\xff" * next(counts) + marker[0], jpeg)


@pytest.mark.parametrize("restart", [0, 1, 4])
def test_fill_bytes_change_no_pixel(tmp_path, restart):
    plain = encode(NOISE, 90, restart).tobytes()
    # After eight fill bytes, counting them as markers would find the right marker's number in the wrong place.
    jpegs = [plain, *(filled(plain, counts) for counts in ([1], [8], [0, 0, 3], [200]))]
    path = write_jpegs(tmp_path / "a", [(jpeg, *SIZE) for jpeg in jpegs])
    for crop in [(0, 0, *SIZE), (40, 50, 25, 35)]:
        decoder = FixedCrop(crop[2:])
        decoder.scale = crop
        first, *others = load_images(path, decoder)
        np.testing.assert_array_equal(others, [first] * 4)
    for (image,) in Reader(path, AS_IMAGES):
        np.testing.assert_array_equal(image, decode(plain))


def test_verify_accepts_fill_bytes(tmp_path):
    jpeg = filled(encode(NOISE).tobytes(), [2], rb"\xff[\xc0\xd0-\xd7\xd9\xda]")
    path = remove_checksums(write_jpegs(tmp_path / "a", [(jpeg, *SIZE)]))
    patch(path, 24, struct.pack("B", 2))  # the type of FFCV's own image field
    assert type(Reader(path).handlers["image"]) is RGBImageField
    assert list(Verification(path).problems()) == []


def test_data_overwritten_with_what_looks_like_fill_is_still_damage(tmp_path):
    jpeg = re.sub(rb"(?s).{20}(?=\xff\xd3)", b"\xff" * 20, encode(NOISE).tobytes(), count=1)
    decoder = FixedCrop(SIZE)
    decoder.scale = (0, 0, *SIZE)
    with pytest.raises(DatasetError, match="damaged"):
        load_images(write_jpegs(tmp_path / "a", [(jpeg, *SIZE)]), decoder)
