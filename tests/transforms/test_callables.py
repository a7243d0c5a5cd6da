"""PerSample, and the transforms of torchvision and Kornia placed bare."""

import functools
import gc
import os
import random
import threading
import warnings
from dataclasses import dataclass
from random import shuffle

import numpy as np
import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from ffcv_pipeline import Loader
from ffcv_pipeline import transforms as T
from ffcv_pipeline.errors import PipelineError
from ffcv_pipeline.transforms.callables.global_random import uses_global_random
from tests.support.operations import Calls
from tests.transforms.helpers import array_file, epoch, in_any_arrangement, noise

PIXELS = noise((24, 9, 11, 3))
AS_IMAGES = [T.ToTensor(), T.ToTorchImage()]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return array_file(tmp_path_factory.mktemp("callables") / "noise.ffcv", PIXELS)


@pytest.fixture(scope="module")
def stage():
    """One stage is one helper process, so the tests that need one share it."""
    return T.PerSample(abs)


def from_everywhere(image):
    return image + torch.rand_like(image, dtype=torch.float32) + random.random() + np.random.rand()


def kornia_rotation():
    kornia = pytest.importorskip("kornia")
    return v2.Compose([v2.ToDtype(torch.float32, scale=True), kornia.augmentation.RandomRotation(30, p=1)])


@pytest.mark.parametrize(
    "make",
    [
        lambda: v2.Compose([v2.RandomResizedCrop((9, 11)), v2.ColorJitter(0.5, 0.5), v2.RandAugment()]),
        lambda: v1.RandomChoice([v1.RandomRotation(90), v1.RandomCrop((9, 11), 3)]),
        lambda: torch.nn.Sequential(v2.ToDtype(torch.float32), torch.nn.Dropout()),
        lambda: from_everywhere,
        kornia_rotation,
    ],
    ids=["v2", "v1", "dropout", "python", "kornia"],
)
def test_per_sample_is_keyed_and_leaves_the_callers_generators_alone(path, stage, make):
    stage.transform = make()
    stages, states = [*AS_IMAGES, stage], lambda: (random.getstate(), np.random.get_state()[1].tolist())
    before, torch_before = states(), torch.get_rng_state()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The stage")
        assert in_any_arrangement(path, stages).shape == (24, 3, 9, 11)
    assert len({image.tobytes() for image in epoch(path, stages, indices=[0] * 24)}) > 12
    assert states() == before and torch.equal(torch.get_rng_state(), torch_before)


def test_the_caller_may_draw_while_per_sample_works(path, stage):
    def draws():
        return [(random.random(), np.random.rand(), torch.rand(()).item()) for _ in range(30)]

    def seed():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)

    stage.transform = from_everywhere
    loader = Loader(path, 4, indices=[0] * 400, seed=0, pipelines={"image": [*AS_IMAGES, stage]})
    undisturbed = torch.cat([images for images, _ in loader])
    abandoned = iter(loader)
    next(abandoned)
    loader.set_epoch(0)
    seed()
    images, drawn = zip(*((images, draws()) for images, _ in loader), strict=True)
    seed()
    assert list(drawn) == [draws() for _ in drawn] and torch.equal(torch.cat(images), undisturbed)
    abandoned.close()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("ffcv")]


def test_another_thread_may_draw_while_per_sample_works(path, stage):
    stage.transform = from_everywhere
    load = functools.partial(epoch, path, [*AS_IMAGES, stage], batch_size=4, indices=[0] * 200)
    expected, found, drawn = load(), [], []
    thread = threading.Thread(target=lambda: found.append(load()))
    random.seed(0), np.random.seed(0)
    thread.start()
    while thread.is_alive():
        drawn.append((random.random(), np.random.rand()))
        thread.join(0.0005)
    python, numpy = random.Random(0), np.random.RandomState(0)
    assert drawn == [(python.random(), numpy.rand()) for _ in drawn] and (found[0] == expected).all()


class Noisy:
    """Only `rarely` draws from a global state, and only the subclass's call reaches it."""

    def __init__(self, source=None):
        self.source, self.scale = source or np.random.default_rng(0), 2

    def __call__(self, image):
        return image * self.scale + self.source.random()

    def rarely(self, image):
        return np.random.permutation(image) if image.sum() == 7 else image


class Noisier(Noisy):
    def __call__(self, image):
        return self.rarely(super().__call__(image))


@dataclass(slots=True)
class WithSlots:
    function: object

    def __call__(self, image):
        return self.function(image)


class Wrapping(torch.nn.Module):
    @torch.no_grad()
    def forward(self, image):
        return from_everywhere(image)


def importing_late(image):
    import numpy.random

    return image + numpy.random.rand()


def importing_a_name(image):
    from random import gauss

    return image + gauss(0, 1)


def timm_policy():
    from timm.data import rand_augment_transform

    return v2.Compose([v2.ToPILImage(), rand_augment_transform("rand-m9", {})])


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: shuffle, True),
        (lambda: lambda image: [shuffle(row) for row in image], True),
        (lambda: functools.partial(lambda source, image: source.rand(), np.random), True),
        (lambda: Noisy(np.random), True),
        (Noisier, True),
        (lambda: WithSlots(from_everywhere), True),
        (lambda: Noisy().rarely, True),
        (lambda: torch.nn.Sequential(Wrapping()), True),
        (lambda: v2.Compose([v2.Lambda(importing_late)]), True),
        (lambda: importing_a_name, True),
        (lambda: v1.RandomOrder([abs]), True),
        (timm_policy, True),
        (Noisy, False),
        (lambda: Noisy(random.Random(0)), False),
        (lambda: lambda image: image + np.random.default_rng().random() + torch.rand(()), False),
        (lambda: v2.Compose([v2.RandomResizedCrop(4), v2.RandAugment(), v2.RandomChoice([v2.GaussianBlur(3)])]), False),
        (lambda: v1.Compose([v1.RandomCrop(4), v1.ColorJitter(0.1), v1.RandomApply([v1.RandomErasing()])]), False),
    ],
)
def test_draws_from_a_global_state_are_found_without_a_call(make, expected):
    assert uses_global_random(make()) == expected


def test_any_other_transform_runs_in_the_callers_process(path):
    seen = []
    epoch(path, [T.ToTensor(), T.PerSample(lambda image: seen.append(torch.rand(())) or image)])
    assert len(set(map(float, seen))) == 24


def test_the_helper_keeps_a_transforms_own_state_until_the_original_changes(path, stage):
    own = Noisier()
    stage.transform = lambda image: torch.tensor(own(np.ones(1)))
    first, second = (epoch(path, [T.ToTensor(), stage]).ravel() for _ in range(2))
    assert [*first, *second] == pytest.approx(2 + np.random.default_rng(0).random(48))
    own.scale = 5
    assert epoch(path, [T.ToTensor(), stage]).min() >= 5


def test_failures_in_the_helper_reach_the_caller_and_it_ends_with_its_stage(path):
    stage, lock = T.PerSample(lambda image: {}[random.choice("a")]), threading.Lock()
    with pytest.raises(KeyError, match="a") as raised:
        epoch(path, [T.ToTensor(), stage])
    assert "In the helper process" in raised.value.__notes__[0]
    stage.transform = lambda image: random.random() + lock.locked()
    with pytest.raises(PipelineError, match=r"cannot be pickled.*torch\.rand"):
        epoch(path, [T.ToTensor(), stage])
    stage.transform = lambda image: os._exit(random.choice([3]))
    with pytest.raises(PipelineError, match="ended with exit code 3"):
        epoch(path, [T.ToTensor(), stage])
    stage.transform = lambda image: random.choice([os.getpid()])
    helper = int(epoch(path, [T.ToTensor(), stage])[0])
    os.kill(helper, 0)
    del stage, raised
    gc.collect()
    with pytest.raises(ProcessLookupError):
        os.kill(helper, 0)


@pytest.mark.parametrize(
    ("function", "message"), [(lambda x: x[: torch.randint(1, 9, ())], "the shapes"), (lambda x: None, "NoneType")]
)
def test_per_sample_results_that_make_no_batch(path, function, message):
    with pytest.raises(PipelineError, match=rf"{message}.*PerSample"):
        epoch(path, [T.ToTensor(), T.PerSample(function)])


NORMALIZE = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
SCALE = v2.ToDtype(torch.float32, scale=True)


@pytest.mark.parametrize(
    "transform",
    [
        v2.RandomHorizontalFlip(),
        v2.GaussianBlur(3),
        torch.nn.Sequential(SCALE, v2.ColorJitter(0.1), v2.RandomErasing()),
        T.ModuleWrapper(v1.Compose([v1.RandomCrop(4)])),
    ],
)
def test_a_bare_random_transform_draws_for_each_sample_from_the_loaders_seed(path, transform):
    before, each = torch.get_rng_state(), T.PerSample(getattr(transform, "module", transform))
    assert (in_any_arrangement(path, [*AS_IMAGES, transform]) == epoch(path, [*AS_IMAGES, each])).all()
    assert len({image.tobytes() for image in epoch(path, [*AS_IMAGES, transform], indices=[0] * 24)}) > 1
    assert torch.get_rng_state().equal(before)


def test_a_module_after_a_random_transform_still_gets_a_batch(path):
    module = torch.nn.Sequential(v2.RandomVerticalFlip(), torch.nn.Flatten())
    rows, pixels = epoch(path, [*AS_IMAGES, module]), PIXELS.transpose(0, 3, 1, 2)
    is_kept, is_flipped = ((rows == one.reshape(24, -1)).all(axis=1) for one in (pixels, pixels[:, :, ::-1]))
    assert (is_kept != is_flipped).all() and 0 < is_kept.sum() < 24


def test_a_function_around_a_random_transform_draws_once_for_the_batch(path):
    crop = v2.RandomCrop(4)
    images = epoch(path, [*AS_IMAGES, T.ModuleWrapper(lambda batch: crop(batch))], indices=[0] * 24)
    assert len({image.tobytes() for image in images}) == 1


def test_kornia_placed_bare_draws_from_the_loaders_seed(path):
    stages, before = [*AS_IMAGES, kornia_rotation()], torch.get_rng_state()
    first, again, other = (epoch(path, stages, seed=seed, indices=[0] * 8) for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any() and len({image.tobytes() for image in first}) == 8
    assert torch.get_rng_state().equal(before)


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([T.ToTensor(), v2.CenterCrop(2)], "ToTorchImage"),
        ([T.ToTensor(), SCALE, T.PerSample(v2.RandomHorizontalFlip())], "ToTorchImage"),
        ([Calls(np.copy), v2.CenterCrop(2)], "NumPy array"),
        ([*AS_IMAGES, T.Convert(torch.float32), NORMALIZE], "from 0 to 255"),
        ([*AS_IMAGES, T.NormalizeImage(128, 60, np.float32), T.PerSample(v2.ColorJitter(0.1))], "clips"),
    ],
)
def test_a_transform_that_would_be_silently_wrong_is_refused(path, stages, message):
    with pytest.raises(PipelineError, match=message):
        epoch(path, stages)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "stages",
    [
        [*AS_IMAGES, v2.Compose([SCALE, v2.RandomHorizontalFlip(1), v2.GaussianBlur(3, 1.0), NORMALIZE])],
        [T.ToTensor(), SCALE, T.ToTorchImage(), T.PerSample(v2.ColorJitter(0.1)), NORMALIZE],
        [*AS_IMAGES, T.Convert(torch.float32), v2.Normalize([0.0], [255.0]), v2.ColorJitter(0.1)],
        [*AS_IMAGES, T.NormalizeImage(128, 60, np.float32), v2.GaussianNoise(clip=False)],
        [*AS_IMAGES, T.PerSample(v1.Compose([v1.ToPILImage(), v1.ColorJitter(0.1), v1.ToTensor(), NORMALIZE]))],
        [Calls(np.copy), T.PerSample(v1.Compose([v1.ToTensor(), NORMALIZE]))],
    ],
)
def test_a_transform_that_is_right_is_not_refused(path, stages):
    assert epoch(path, stages).shape == (24, 3, 9, 11)
