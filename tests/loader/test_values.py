"""Stages are descriptions, and loaders are values that can be copied."""

import copy
import multiprocessing
import pickle
import threading

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from ffcv_pipeline import Loader, imagenet_loader, profile
from ffcv_pipeline import transforms as T
from ffcv_pipeline.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
from ffcv_pipeline.fields.rgb_image import get_center_crop, get_random_crop
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.loader.epoch_iterator import EpochIterator
from ffcv_pipeline.loader.loader import DEFAULT_OS_CACHE, ORDER_MAP
from ffcv_pipeline.traversal_order import Random
from tests.loader.making import augmenting, ids, samples
from tests.loader.test_extending import EveryNth
from tests.support.operations import Calls
from tests.transforms.test_contract import IMAGE_STAGES, make

COPIERS = {"pickle": lambda loader: pickle.loads(pickle.dumps(loader)), "deepcopy": copy.deepcopy, "copy": copy.copy}


class PassedOn(T.Cutout):
    def generate_code(self):
        return super().generate_code()


class Corner(RandomResizedCropRGBImageDecoder):
    @property
    def get_crop_generator(self):
        return lambda height, width, scale, ratio: (0, 0, 9, 9)


def test_loading_and_profiling_leave_built_in_stages_untouched(image_file):
    augmentations = [make(cls) for cls in IMAGE_STAGES if "Mix" not in cls.__name__]
    ending = [T.ImageCutMix(), T.ToTensor(), T.ToDevice("cpu"), T.ToTorchImage(), T.NormalizeImage(1, 2, np.float32)]
    pipelines = {
        "image": [RandomResizedCropRGBImageDecoder(9), *augmentations, *ending, T.ModuleWrapper(abs), T.PerSample(abs)],
        "label": [IntDecoder(), T.LabelCutMix(), T.ToTensor(), T.MixupToOneHot(48), T.Squeeze()],
    }
    before = pickle.dumps(pipelines)
    assert len(list(Loader(image_file, 8, pipelines=pipelines))) == 6
    assert pickle.dumps(pipelines) == before

    class Watched(RandomResizedCropRGBImageDecoder):
        def __setattr__(self, name, value):
            assert not (self is decoder and name == "output_size")
            super().__setattr__(name, value)

    decoder = None
    decoder = Watched(9)
    assert profile(Loader(image_file, 8, pipelines={"image": [decoder]}), seconds=0.1, quiet=True).by_resolution


def test_an_assignment_to_a_stage_waits_for_the_next_epoch(image_file):
    flip, cutout = T.RandomVerticalFlip(0), T.Cutout(0)
    loader = augmenting(image_file, 4, flip, cutout, batches_ahead=0)
    batches = iter(loader)
    flip.p, cutout.crop_size = 1, 16
    assert samples(batches) == samples(augmenting(image_file, 4))
    assert not any(images.any() for images, _ in loader)


@pytest.mark.parametrize("copier", COPIERS.values(), ids=COPIERS)
@pytest.mark.parametrize(
    "arguments",
    [
        {"rank": 1, "world_size": 2, "weights": np.arange(48), "os_cache": False},
        {"order": EveryNth, "order_kwargs": {"n": 2}},
        {"order": OrderOption.QUASI_RANDOM, "seed": None, "indices": range(9, 40)},
    ],
    ids=["weights", "own order", "unseeded"],
)
def test_a_copy_gives_the_same_batches(image_file, copier, arguments):
    loader = augmenting(image_file, 4, T.RandAugment(), PassedOn(3), Calls(np.negative), **arguments)
    assert loader.pipelines["image"] and loader.traversal_order
    for _ in range(2):
        twin = copier(loader)
        assert samples(twin) == samples(loader) != []
    batches = iter(loader)
    next(batches)
    twin, state = copier(loader), loader.state_dict()
    rest = samples(batches)
    assert twin.state_dict() == state != loader.state_dict()
    loader.load_state_dict(state)
    assert samples(copier(loader)) == rest


def test_a_deep_copy_has_stages_of_its_own(image_file):
    loader = imagenet_loader(image_file, batch_size=4, resolution=8, device="cpu")
    twin = copy.deepcopy(loader)
    twin.resolution = 12
    assert [next(iter(one))[0].shape[-1] for one in (loader, twin)] == [8, 12]


def test_a_compiled_crop_generator_does_not_stop_pickling(image_file):
    loader = Loader(image_file, 8, pipelines={"image": [Corner(9)]})
    expected = samples(loader)
    assert samples(pickle.loads(pickle.dumps(loader))) == expected


def test_under_spawn(image_file):
    loader = imagenet_loader(image_file, batch_size=8, resolution=8, device="cpu", mixup_alpha=1)
    list(loader)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        torch.testing.assert_close(pool.apply(list, (loader,)), list(loader), rtol=0, atol=0)


def test_threads_share_an_iterator(image_file):
    loader = augmenting(image_file, 1)
    for _ in range(20):
        batches, taken = iter(loader), [[], [], []]
        threads = [threading.Thread(target=own.extend, args=(batches,), daemon=True) for own in taken]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(60)
        assert not any(thread.is_alive() for thread in threads)
        assert sorted(sample for own in taken for sample in ids(own)) == list(range(48))


def test_one_thread_closes_an_iterator_while_another_waits(image_file):
    entered, proceed, taken = threading.Event(), threading.Event(), []
    batches = iter(augmenting(image_file, 1, Calls(lambda x: (entered.set(), proceed.wait(), x)[2]), batches_ahead=0))
    thread = threading.Thread(target=taken.extend, args=(batches,), daemon=True)
    thread.start()
    assert entered.wait(60)
    batches.close()
    proceed.set()
    thread.join(60)
    assert len(taken) == 1 and not [one for one in threading.enumerate() if one.name.startswith("ffcv")]


def test_what_third_parties_take_from_ffcvs_loader(image_file):
    assert DEFAULT_OS_CACHE is True and ORDER_MAP[OrderOption.RANDOM] is Random
    loader = augmenting(image_file, 5, rank=1, world_size=2)
    order = loader.next_traversal_order()
    assert len(order) == 24 and order[:20].tolist() == ids(loader) != loader.next_traversal_order()[:20].tolist()

    given = list(EpochIterator(loader, order[:7]))
    assert [len(labels) for _, labels in given] == [5, 2] and ids(given) == order[:7].tolist()
    assert loader.next_epoch == 1 and isinstance(iter(loader), EpochIterator)

    assert [type(stage) for stage in loader.pipelines["label"]] == [IntDecoder, T.Squeeze]
    loader.pipelines["image"].operations[0].output_size = (3, 4)
    assert next(iter(loader))[0].shape == (5, 3, 4, 3)


def test_ffcvs_crop_functions(ffcv):
    from ffcv.fields import rgb_image

    assert get_center_crop(50, 83, None, 0.875) == rgb_image.get_center_crop(50, 83, None, 0.875)
    np.random.seed(0)
    ours, theirs = (
        np.array([function(60, 100, (0.08, 1), (0.75, 4 / 3)) for _ in range(3000)])
        for function in (get_random_crop, rgb_image.get_random_crop)
    )
    assert ours.mean(0) == pytest.approx(theirs.mean(0), rel=0.1)
    assert ours.std(0) == pytest.approx(theirs.std(0), rel=0.1)


def test_the_compiled_crop_generator_places_crops_anywhere():
    """An addition that overflowed once let the compiler put every crop in the middle."""
    generator = RandomResizedCropRGBImageDecoder(8).get_crop_generator
    crops = np.array([generator(100, 100, np.array([0.25, 0.25]), np.ones(2)) for _ in range(2000)])
    assert set(crops[:, 0]) == set(crops[:, 1]) == set(range(51))


def test_loaders_and_stages_agree_on_whole_numbers(image_file):
    loader = augmenting(image_file, 8.0, T.Cutout(2.0), seed=7.0, num_workers=2.0, global_batch_size=16.0)
    assert samples(loader) == samples(augmenting(image_file, 8, T.Cutout(2)))


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (lambda m: m.RandomHorizontalFlip(p=0.2), T.RandomHorizontalFlip(0.2)),
        (lambda m: m.RandomResizedCrop(7), T.RandomResizedCrop((0.08, 1), (3 / 4, 4 / 3), 7)),
        (lambda m: m.RandomResizedCrop(size=(7, 5)), T.RandomResizedCrop((0.08, 1), (3 / 4, 4 / 3), (7, 5))),
        (lambda m: m.RandomResizedCrop(7, scale=(0.5, 1)), T.RandomResizedCrop((0.5, 1), (3 / 4, 4 / 3), 7)),
        (lambda m: m.RandomResizedCrop((7, 5), (1, 1), (1, 2)), T.RandomResizedCrop((1, 1), (1, 2), (7, 5))),
        (
            lambda m: m.RandomResizedCrop(7, (0.5, 1), (1, 2), v2.InterpolationMode.BICUBIC, True),
            T.RandomResizedCrop((0.5, 1), ratio=(1, 2), size=7, interpolation="bicubic"),
        ),
    ],
)
def test_torchvisions_arguments(image_file, theirs, ours):
    assert theirs(v2)
    assert samples(augmenting(image_file, 8, theirs(T))) == samples(augmenting(image_file, 8, ours))
