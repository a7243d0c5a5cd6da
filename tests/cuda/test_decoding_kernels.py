"""The GPU decoder against the CPU's. Its source runs on the host, and under `make test-gpu` on a GPU as well."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from ffcv_pipeline.cuda import decoding
from ffcv_pipeline.cuda.kernels import Kernels
from ffcv_pipeline.kernels import packed
from ffcv_pipeline.kernels.decode import STORED_IMAGE
from ffcv_pipeline.kernels.resize import filters
from ffcv_pipeline.loader.gpu import check, packing
from tests.cuda import sanitized
from tests.cuda.host import run_kernels_on_host, watch_launches
from tests.cuda.nvrtc import ARCHITECTURES, compile_for_gpu
from tests.kernels.fuzz_jpeg import damage
from tests.kernels.test_fill_bytes import filled
from tests.support.pictures import picture
from tests.support.stored import encode

REAL = pytest.param("real", marks=pytest.mark.gpu)


def real_device(request):
    pytest.importorskip("cupy", reason="The kernels need the extra cuda12 or cuda13.")
    return request.getfixturevalue("real_gpu")


@pytest.fixture(params=["host", REAL])
def device(request, monkeypatch):
    if request.param == "real":
        return real_device(request)
    run_kernels_on_host(monkeypatch)
    return torch.device("cpu")


@pytest.fixture(scope="module")
def sanitized_program(tmp_path_factory):
    return sanitized.build(decoding.KERNELS, tmp_path_factory.mktemp("sanitized"))


@pytest.fixture
def sanitizer(sanitized_program, monkeypatch):
    with sanitized.launcher(sanitized_program) as launch:
        monkeypatch.setattr(Kernels, "launch", staticmethod(launch))
        yield torch.device("cpu")


@pytest.fixture(params=[pytest.param("sanitizer", marks=pytest.mark.slow), REAL])
def watched_device(request):
    return real_device(request) if request.param == "real" else request.getfixturevalue("sanitizer")


def noise(height, width):
    return np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)


def record(data, size, crop=None, interpolation=filters.AREA, mirror=False, is_raw=False):
    """The caller keeps `data`."""
    stored = np.zeros(1, STORED_IMAGE)
    stored["address"], stored["size"], stored["is_raw"] = data.ctypes.data, data.size, is_raw
    stored["image_height"], stored["image_width"] = size
    stored["top"], stored["left"], stored["height"], stored["width"] = crop or (0, 0, *size)
    stored["interpolation"], stored["mirror"] = interpolation, mirror
    return stored


def random_record(random, data, size):
    height, width = (int(random.integers(1, side + 1)) for side in size)
    crop = random.integers(size[0] - height + 1), random.integers(size[1] - width + 1), height, width
    return record(data, size, crop, random.integers(3), random.integers(2))


def on_cpu(records, size):
    return check.run_kernel(check.decoder_of(records, size), len(records))[0]


def on_gpu(records, size, device):
    return check.decode_records(records, size, lambda tensor: tensor.to(device, copy=True))


def assert_same(records, size, device):
    """Returns which samples the kernels decoded."""
    records = np.concatenate(records)
    images, flagged, covered = on_gpu(records, size, device)
    np.testing.assert_array_equal(images, on_cpu(records, size))
    assert not flagged.any()
    return covered.tolist()


@pytest.fixture
def roomy(monkeypatch):
    """Blocks that are never full, however unevenly a JPEG's bytes are spread."""
    monkeypatch.setattr(packing, "_UNEVENNESS", 10**9)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_it_compiles_to_wide_stores(architecture):
    assembly = compile_for_gpu(decoding.KERNELS, architecture)
    assert re.findall(r"\.entry (\w+)", assembly) == ["decode_mcus", "resize_bands", "place_images"]
    assert "st.global.v4" in assembly and "st.global.v2" in assembly


def test_the_check_at_first_use_passes(device, monkeypatch):
    if device.type == "cpu":
        monkeypatch.setattr(torch.cuda, "device", lambda gpu: torch.no_grad())
    assert check.FIRST_USE.problem(device) is None


@pytest.mark.parametrize("size", [(1, 1), (7, 33), (16, 16), (41, 9), (64, 70)], ids=str)
def test_generated_sizes_and_crops(device, size):
    random, jpegs, records = np.random.default_rng(size), [], []
    for number in range(30):
        shape = int(random.integers(1, 200)), int(random.integers(5, 200))
        image = noise(*shape) if number % 3 == 0 else picture(number, *shape)
        jpegs.append(encode(image, int(random.choice([1, 30, 75, 90, 100]))))
        records.append(random_record(random, jpegs[-1], shape))
    assert all(assert_same(records, size, device))


@pytest.mark.parametrize("interpolation", [filters.AREA, filters.BILINEAR, filters.BICUBIC])
def test_extreme_images(watched_device, interpolation):
    """Saturated squares of every size, the thinnest images, and crops of one pixel in each corner."""
    rows, columns = np.indices((33, 48))
    squares = [((rows // side + columns // side) % 2)[..., None] for side in (1, 2, 8, 16)]
    images = [(255 * (pattern ^ colour)).astype(np.uint8) for pattern in squares for colour in ([0, 0, 0], [1, 0, 1])]
    images += [noise(1, 5), noise(1, 900), noise(900, 5)]
    jpegs = [(encode(image, quality), image.shape[:2]) for image in images for quality in (1, 100)]
    records = [record(*jpeg, None, interpolation) for jpeg in jpegs]
    records += [record(*jpegs[1], (top, left, 1, 1), interpolation) for top in (0, 32) for left in (0, 47)]
    assert all(assert_same(records, (3, 50), watched_device))


def test_coefficients_that_overflow_wrap_around_as_on_the_cpu(device):
    """The largest coefficients that an encoder makes, with quantiser steps that no encoder would give them."""
    jpegs = [encode(noise(40, 40) // 128 * 255, 100) for _ in range(3)]
    for jpeg, steps in zip(jpegs, (255, 37, np.arange(192, 256)), strict=True):
        for table in re.finditer(rb"\xff\xdb\x00\x43", jpeg.tobytes()):
            jpeg[table.end() + 1 : table.end() + 65] = steps
    assert all(assert_same([record(jpeg, (40, 40), None, filters.BICUBIC) for jpeg in jpegs], (40, 43), device))


def test_fill_bytes_before_markers(watched_device):
    plain = encode(noise(40, 50)).tobytes()
    jpegs = [np.frombuffer(filled(plain, counts), np.uint8) for counts in ([0], [1], [8], [0, 0, 3], [200])]
    records = [record(jpeg, (40, 50), crop) for jpeg in jpegs for crop in (None, (20, 18, 20, 9))]
    assert all(assert_same(records, (8, 8), watched_device))


def test_crops_up_to_the_width_that_shared_memory_holds(watched_device):
    widest = 16 * packed.MOST_COLUMNS
    jpeg, size = encode(noise(3, widest + 16), 30), (3, widest + 16)
    records = [record(jpeg, size, (0, 0, 3, width)) for width in (widest - 1, widest, 1600, 7)]
    assert assert_same(records, (3, 20), watched_device) == [True, False, True, True]
    assert assert_same(records[2:], (10, 20), watched_device) == [True, True]  # In bands of seven rows.


def test_more_samples_than_a_grid_has_rows(device, monkeypatch):
    if device.type == "cpu":  # The host takes too long over 65,536 blocks of 256 threads.
        monkeypatch.setattr(decoding, "_RESIZE_THREADS", 1)
        options = [re.sub("(RESIZE_THREADS=).*", r"\g<1>1", option) for option in decoding.KERNELS.options]
        monkeypatch.setattr(decoding.KERNELS, "options", tuple(options))
    raw, jpeg, launched = noise(9, 9), encode(noise(9, 9)), watch_launches(monkeypatch)
    records = np.repeat(record(raw, (9, 9), (0, 0, 1, 1), is_raw=True), 65_540)
    records["left"] = np.arange(len(records)) % 7
    records[-3:-1] = record(jpeg, (9, 9))
    assert sum(assert_same([records], (1, 1), device)) == 2
    assert launched == ["place_images", "decode_mcus", "resize_bands", "place_images"]


def test_more_mcus_than_the_scratch_memory_holds(watched_device, monkeypatch):
    monkeypatch.setattr(packed, "MOST_MCUS", 20)
    jpegs = [encode(picture(number, 40, 40)) for number in range(5)]
    assert [(run.start, run.stop) for run in decoding._groups(np.full(5, 9))] == [(0, 2), (2, 4), (4, 5)]
    assert all(assert_same([record(jpeg, (40, 40)) for jpeg in jpegs], (5, 5), watched_device))


def test_samples_past_four_gibibytes_of_the_block(device):
    """The parts are moved that far along a block of untouched pages, which cost no memory on the host."""
    raw, jpeg, far = noise(9, 9), encode(noise(20, 30)), 1 << 32
    records = np.concatenate([record(jpeg, (20, 30)), record(raw, (9, 9), is_raw=True)])
    decoder = check.decoder_of(records, (6, 6))
    table, context = check.run_kernel(packing.packing_step(decoder), 2)
    near = context.shared[decoder]
    block = np.zeros(far + len(near), np.uint8)
    block[: packed.HEADER_BYTES], block[far:] = near[: packed.HEADER_BYTES], near
    block[:8].view(np.int64)[0] += far
    table.view(packed.JOB)["start"] += far
    images, damaged = decoding.decode_packed(table, block, (6, 6), lambda tensor: tensor.to(device))
    np.testing.assert_array_equal(images.cpu().numpy(), on_cpu(records, (6, 6)))
    assert not damaged.any()


class Refused(Exception):
    pass


def test_damaged_bytes_stay_in_bounds_and_are_judged_as_on_the_cpu(watched_device, roomy, monkeypatch):
    """Each JPEG is a batch of its own, so that there is no neighbour's memory to stray into unseen."""

    def refuse(*arguments):
        raise Refused

    plain = check.decoder_of
    monkeypatch.setattr(check, "decoder_of", lambda *given: replace(plain(*given), recover=refuse))
    random, outcomes = np.random.default_rng(0), Counter()
    originals = [
        (encode(image, quality), size)
        for size in [(5, 5), (23, 41), (9, 70)]
        for image, quality in [(picture(1, *size), 90), (noise(*size), 100), (noise(*size), 5)]
    ]
    for case in range(300):
        jpeg, size = originals[case % len(originals)]
        if case % 2:
            jpeg = damage(jpeg, random)
        else:  # One wrong bit often leaves an MCU that still ends where it should.
            jpeg = jpeg.copy()
            jpeg[random.integers(jpeg.tobytes().index(b"\xff\xda") + 14, len(jpeg))] ^= 1 << int(random.integers(8))
        stored = random_record(random, jpeg, size)
        try:
            expected = on_cpu(stored, (4, 6))
        except Refused:
            expected = None
        try:
            images, (flagged,), (covered,) = on_gpu(stored, (4, 6), watched_device)
        except Refused:
            flagged, covered = True, False
        assert flagged == (expected is None), case
        assert flagged or np.array_equal(images, expected), case
        outcomes[bool(covered), bool(flagged)] += 1
    assert min(outcomes[True, True], outcomes[True, False], outcomes[False, True]) > 15, outcomes


@pytest.mark.slow
def test_the_sanitizer_sees_a_read_past_the_block(sanitizer):
    jpeg = encode(noise(16, 16), 100)
    with pytest.raises(sanitized.OutOfBounds, match="heap-buffer-overflow"):
        check.decode_records(record(jpeg, (16, 16)), (4, 4), lambda data: data[:-100] if data.ndim == 1 else data)
