"""Loaders that decode on a GPU. Tests with `gpu` run on the simulated machine, and under `make test-gpu` for real."""

import pickle
import warnings

import cv2
import numpy as np
import pytest
import torch

from ffcv_pipeline import Loader, imagenet_loader
from ffcv_pipeline.errors import DatasetError, MissingExtraError, PipelineError
from ffcv_pipeline.fields import BoxesField, MaskField, RGBImageField
from ffcv_pipeline.fields.decoders import (
    CenterCropRGBImageDecoder,
    RandomResizedCropRGBImageDecoder,
    SimpleRGBImageDecoder,
)
from ffcv_pipeline.kernels import packed
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.loader.gpu import check, packing
from ffcv_pipeline.pipeline import PipelineSpec
from ffcv_pipeline.transforms import Cutout, ModuleWrapper, RandomHorizontalFlip, ToDevice, ToTensor, ToTorchImage
from tests.cuda import machine as simulation
from tests.cuda.host import watch_launches
from tests.cuda.host_cupy import HostCupy, use_as_cupy
from tests.support.pictures import picture, write_images, write_samples
from tests.support.stored import AS_IMAGES, FixedCrop, encode, write_jpegs

SIZE = (8, 12)
SMALL = picture(0, 30, 40)


@pytest.fixture
def on_gpu(cupy_gpu, monkeypatch):
    """For each batch that is packed from now on, which of its samples the GPU decodes."""
    assert check.FIRST_USE.passes(cupy_gpu)
    batches, decode = [], packing.decode_packed

    def watched(table, *rest):
        batches.append((table.view(packed.JOB)["rows"][:, 0] > 0).tolist())
        return decode(table, *rest)

    monkeypatch.setattr(packing, "decode_packed", watched)
    return batches


def crops(gpu, *between):
    return [RandomResizedCropRGBImageDecoder(SIZE), RandomHorizontalFlip(), *between, ToTensor(), ToDevice(gpu)]


def make(path, pipelines, decode_on, batch_size=16, **arguments):
    pipelines = pipelines if isinstance(pipelines, dict) else {"image": pipelines}
    arguments = {"num_workers": 2, "seed": 1, "drop_last": False, "custom_fields": AS_IMAGES, **arguments}
    return Loader(path, batch_size, pipelines=pipelines, decode_on=decode_on, **arguments)


def contents(batches):
    return [[(part.device, part.stride(), part.cpu().tolist()) for part in batch] for batch in list(batches)]


def assert_same_as_cpu(path, pipelines, decode_on="gpu", **arguments):
    found, expected = (contents(make(path, pipelines, where, **arguments)) for where in (decode_on, "cpu"))
    assert found and found == expected


def write(tmp_path, jpegs, size=SMALL.shape[:2]):
    return write_jpegs(tmp_path / "a.ffcv", [(jpeg, *size) for jpeg in jpegs])


@pytest.mark.parametrize(
    "arguments",
    [{}, {"verify": True, "batch_size": 7}, {"os_cache": False, "order": OrderOption.QUASI_RANDOM, "batches_ahead": 0}],
    ids=["usual", "verified", "read"],
)
def test_jpegs_and_raw_images_share_batches_that_equal_the_cpus(gpu, on_gpu, image_file, arguments):
    assert_same_as_cpu(image_file, crops(gpu), **arguments)
    is_jpeg = Loader(image_file, 1, pipelines={"image": None}).reader.columns["image"].metadata["mode"] == 0
    assert 0 < sum(map(sum, on_gpu)) == is_jpeg.sum() < 48


def test_a_run_can_change_the_device_on_resume_and_the_size_between_epochs(gpu, on_gpu, image_file):
    first, second = (imagenet_loader(image_file, True, 16, 8, gpu, seed=3, decode_on=where) for where in ("cpu", "gpu"))
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    second = pickle.loads(pickle.dumps(second))
    assert contents(second) == contents(batches) and second.state_dict() == first.state_dict()
    first.resolution = second.resolution = 5
    assert contents(second) == contents(first) and len(on_gpu) == 5


def test_views_branches_and_subclasses(gpu, on_gpu, image_file):
    class Upload(ToDevice):
        pass

    shared, fixed = CenterCropRGBImageDecoder((9, 9), 0.8, interpolation="bicubic"), FixedCrop(SIZE)
    fixed.scale = (3, 20, 40, 25)
    pipelines = {
        "image": crops(gpu),
        "second": PipelineSpec("image", shared, [ToTensor(), ToTorchImage(), Upload(gpu, non_blocking=False)]),
        "branch": PipelineSpec(shared, transforms=[ToTensor(), ToDevice(gpu), ModuleWrapper(lambda x: 255 - x)]),
        "own crops": PipelineSpec("image", fixed, [ToTensor(), ToDevice(gpu)]),
    }
    assert_same_as_cpu(image_file, pipelines, indices=range(8))
    assert len(on_gpu) == 4 and all(map(any, on_gpu))


def other_red_steps(jpeg):
    """Cr takes luma's quantiser steps, which is the last byte of the frame's header."""
    jpeg = jpeg.copy()
    jpeg[jpeg.tobytes().index(b"\xff\xc0") + 18] = 0
    return jpeg


def other_red_codes(jpeg):
    """A valid JPEG whose chroma table has two rare symbols the other way round."""
    return np.frombuffer(jpeg.tobytes().replace(b"\xf9\xfa\xff\xdd", b"\xfa\xf9\xff\xdd"), np.uint8)


def test_what_the_kernels_do_not_cover_is_decoded_on_the_cpu(gpu, on_gpu, tmp_path):
    jpegs = [
        encode(SMALL),
        encode(SMALL, 90, 0),
        encode(SMALL, 90, 2),
        encode(SMALL, 90, 1, cv2.IMWRITE_JPEG_OPTIMIZE, 1),
        encode(SMALL, 90, 1, cv2.IMWRITE_JPEG_PROGRESSIVE, 1),
        encode(SMALL, 90, 1, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
        other_red_steps(encode(SMALL)),
        other_red_codes(encode(SMALL)),
        np.insert(encode(SMALL), 2, [0xFF, 0xFE, 4, 2, *[32] * 1024]),  # A long comment is no obstacle.
    ]
    assert_same_as_cpu(write(tmp_path, jpegs), [SimpleRGBImageDecoder(), ToTensor(), ToDevice(gpu)])
    assert on_gpu == [[True] + [False] * 7 + [True]]


def test_a_sample_that_starts_afresh_claims_space_once(gpu, on_gpu, tmp_path):
    """Each view of the large JPEG needs OpenCV and more scratch space, and a later step of the other does too."""
    large = encode(np.zeros((900, 900, 3), np.uint8), 90, 0, cv2.IMWRITE_JPEG_PROGRESSIVE, 1)
    path = write_jpegs(tmp_path / "a", [(encode(SMALL), 30, 40), (large, 900, 900)])
    wide = PipelineSpec("image", CenterCropRGBImageDecoder((1, 30_000), 1), [ToTensor()])
    pipelines = {"image": crops(gpu), "again": PipelineSpec("image", transforms=crops(gpu)), "wide": wide}
    used, decode = [], packing.decode_packed

    def watched(table, block, *rest):
        starts = np.sort(table.view(packed.JOB)["start"][:, 0])
        used.append((starts[0], block[:8].view(np.int64)[0] - starts[1]))
        return decode(table, block, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "decode_packed", watched)
        assert_same_as_cpu(path, pipelines, "auto", num_workers=1)
    assert on_gpu == [[True, False]] * 2 and used == [(packed.HEADER_BYTES, 320)] * 2


def test_when_the_block_is_full_the_rest_is_decoded_on_the_cpu(gpu, on_gpu, tmp_path):
    """All of these JPEGs' bytes lie under the crop, which the guess at the block's size does not expect."""
    image = np.zeros((800, 800, 3), np.uint8)
    image[:112, :112] = np.random.default_rng(0).integers(0, 256, (112, 112, 3))
    decoder = FixedCrop((4, 4))
    decoder.scale = (0, 0, 100, 100)
    assert_same_as_cpu(write(tmp_path, [encode(image, 100)] * 16, (800, 800)), [decoder, ToTensor(), ToDevice(gpu)])
    assert 0 < sum(on_gpu[0]) < 16


def test_only_the_used_bytes_cross_the_bus_straight_from_pinned_memory(machine, compiler, tmp_path):
    path = write_images(tmp_path / "a", [picture(0, 200, 200)] * 4, write_mode="jpg")
    loader = make(path, {"image": [CenterCropRGBImageDecoder((64, 64), 0.1), ToTensor(), ToDevice(3)]}, "gpu")
    machine.uploads.clear()
    machine.host_copies.clear()
    list(loader)
    table, block = machine.uploads
    assert table.is_pinned and block.is_pinned and not machine.host_copies
    assert table.shape == (4, packed.JOB.itemsize) and block.shape[0] - packed.HEADER_BYTES < 4 * 64 * 64 * 3 / 2
    assert machine.contexts == {3} and torch.cuda.current_device() == 0


def test_the_host_waits_only_for_earlier_batches_until_the_last(machine, compiler, image_file, monkeypatch):
    loader, waits = make(image_file, crops(1), "gpu", 6, batches_ahead=2), []
    monkeypatch.setattr(simulation.Event, "synchronize", lambda event: waits.append(event.stream.run(event.position)))
    torch.cuda.set_sync_debug_mode("error")
    assert [len(waits) for _ in loader] == [0, 0, 1, 2, 3, 4, 5, 8]


@pytest.mark.parametrize("place, ahead, delivered", [(1, 2, 3), (1, 0, 1), (4, 3, 5), (5, 3, 5)])
def test_a_damaged_jpeg_is_named_soon_and_before_the_epoch_ends(gpu, on_gpu, tmp_path, place, ahead, delivered):
    jpegs = [encode(SMALL)] * 12
    jpegs[2 * place + 1] = np.insert(jpegs[0], -2, [1, 2, 3])
    path, pipeline, errors = write(tmp_path, jpegs), [SimpleRGBImageDecoder(), ToTensor(), ToDevice(gpu)], {}
    for where in ("cpu", "gpu"):
        batches, seen = iter(make(path, pipeline, where, 2, batches_ahead=ahead)), []
        with pytest.raises(DatasetError, match=f"sample {2 * place + 1} .*JPEG is damaged") as errors[where]:
            for _ in range(6):
                seen.append(next(batches))
    assert len(seen) == delivered and all(map(all, on_gpu)) and next(batches, None) is None
    assert str(errors["cpu"].value).startswith(str(errors["gpu"].value))


def test_a_lost_marker_is_found_on_the_cpu_before_its_batch_is_delivered(gpu, on_gpu, tmp_path):
    path = write(tmp_path, [encode(SMALL).tobytes().replace(b"\xff\xd1", b"")])
    with pytest.raises(DatasetError, match=r"sample 0 .*damaged"):
        next(iter(make(path, [SimpleRGBImageDecoder(), ToTensor(), ToDevice(gpu)], "gpu")))


class OwnCode(CenterCropRGBImageDecoder):
    def generate_code(self):
        return super().generate_code()


def flipped_branch(gpu):
    image = crops(gpu)
    return {"image": image, "plain": PipelineSpec(image[0], transforms=[ToTensor(), ToDevice(gpu)])}


OBSTACLES = {
    r"stage 2 \(Cutout\) of the pipeline for 'image' needs the pixels": lambda gpu: crops(gpu, Cutout(2)),
    r"\(ToDevice\) .* stays on the CPU": lambda gpu: crops("cpu"),
    r"\(ToTensor\) .* stays on the CPU": lambda gpu: crops(gpu)[:-1],
    r"\(ToTorchImage\) .* needs the pixels": lambda gpu: [*crops(gpu)[:-1], ToTorchImage(False), ToDevice(gpu)],
    r"\(RandomHorizontalFlip\) .* needs the pixels": flipped_branch,
    r"\(OwnCode\) .* code of its own": lambda gpu: [OwnCode(SIZE, 1), ToTensor(), ToDevice(gpu)],
    "only the CPU can": lambda gpu: [CenterCropRGBImageDecoder(SIZE, 1, channels=1), ToTensor(), ToDevice(gpu)],
    "no pipeline decodes images": lambda gpu: {"image": None},
}


@pytest.mark.parametrize("cause", OBSTACLES)
def test_an_obstacle_is_named_under_gpu_and_passed_over_under_auto(gpu, image_file, cause, monkeypatch):
    launched = watch_launches(monkeypatch)
    with pytest.raises(PipelineError, match=f'decode_on="gpu": .*{cause}'):
        make(image_file, OBSTACLES[cause](gpu), "gpu")
    assert_same_as_cpu(image_file, OBSTACLES[cause](gpu), "auto", indices=range(4))
    assert not launched


def test_without_cupy(gpu, image_file, monkeypatch):
    use_as_cupy(monkeypatch, None)
    with pytest.raises(MissingExtraError, match=r'decode_on="gpu" needs cupy.*pip install'):
        make(image_file, crops(gpu), "gpu")
    with warnings.catch_warnings(action="error"):
        assert_same_as_cpu(image_file, crops(gpu), "auto")


@pytest.mark.parametrize(
    "decode_on, fault",
    [("gpu", ("multiply_q15(cb, BLUE_CB)", "0")), ("auto", ("damaged[blockIdx.y] = 1", "damaged[blockIdx.y] = 0"))],
)
def test_kernels_that_fail_their_check_give_way_with_one_warning(
    machine, compiler, image_file, monkeypatch, decode_on, fault
):
    use_as_cupy(monkeypatch, HostCupy(machine, fault))
    with pytest.warns(UserWarning, match="decoded by the CPU instead of on cuda:1.*differ") as given:
        for device in (1, 1, 2):
            assert_same_as_cpu(image_file, crops(device), decode_on, indices=range(4))
    assert len(given) == 1 and len(machine.launches) == 2 * 3  # Each GPU's check, and nothing else.


def test_masks_and_boxes_follow_an_image_that_the_gpu_decodes(gpu, on_gpu, tmp_path):
    fields = {"image": RGBImageField("jpg"), "mask": MaskField(of="image"), "boxes": BoxesField(of="image")}
    samples = [(picture(n, 30, 40), SMALL[..., 0] % 5, np.float32([[n, 2, 30, 20]])) for n in range(6)]
    assert_same_as_cpu(write_samples(tmp_path / "a", fields, samples), crops(gpu), custom_fields=None)
    assert on_gpu == [[True] * 6]
