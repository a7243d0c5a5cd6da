"""SampleStage."""

from dataclasses import replace

import numba
import numpy as np
import pytest
from numba.core import event

from ffcv_pipeline import Loader, profile
from ffcv_pipeline import transforms as T
from ffcv_pipeline.errors import PipelineError
from ffcv_pipeline.fields.decoders import CenterCropRGBImageDecoder
from ffcv_pipeline.pipeline import Compiler, SampleStage
from tests.support.pictures import write_images
from tests.transforms.helpers import array_file, epoch, in_any_arrangement, noise

PIXELS = noise((24, 9, 11, 3))
BUILT_IN_FLIP = T.RandomHorizontalFlip()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return array_file(tmp_path_factory.mktemp("own") / "noise.ffcv", PIXELS)


class Flip(SampleStage):
    def draw(self, draws):
        return draws.chance(0.5)

    @staticmethod
    def apply(source, target, flips):
        height, width, channels = source.shape
        for y in range(height):
            for x in range(width):
                for channel in range(channels):
                    target[y, x, channel] = source[y, width - 1 - x if flips else x, channel]


class Window(SampleStage):
    """Another shape and type, and named draws."""

    def output_state(self, state):
        return replace(state, shape=(4, 5), dtype=np.float32)

    def draw(self, draws):
        return {"corner": draws.integers(0, 5, size=2), "gain": 0.5}

    @staticmethod
    @numba.njit
    def apply(source, target, drawn):
        top, left = drawn.corner
        target[:] = source[top : top + 4, left : left + 5, 0] * drawn.gain


class Noise(SampleStage):
    @staticmethod
    def apply(source, target, drawn):
        if source[0, 0, 0] == 77:
            raise KeyError("seventy-seven")
        target[:] = np.random.randint(0, 256, target.shape)


def test_a_flip_written_by_a_user_is_the_built_in_one(path):
    assert (in_any_arrangement(path, [Flip()]) == epoch(path, [T.RandomHorizontalFlip()])).all()
    report = profile(Loader(path, 8, pipelines={"image": [Flip(), T.Cutout(2)]}), seconds=0.1, quiet=True)
    assert {stage.name: stage.runs_on for stage in report.stages}["Flip"] == "workers"


def test_another_shape_and_type_compiled_or_not(path, monkeypatch):
    windows = in_any_arrangement(path, [Window()])
    everywhere = np.lib.stride_tricks.sliding_window_view(PIXELS[..., 0] / 2, (4, 5), (1, 2))
    assert (everywhere == windows[:, None, None]).all(axis=(3, 4)).any(axis=(1, 2)).all()
    monkeypatch.setattr(Compiler, "is_enabled", False)
    assert (epoch(path, [Window()]) == windows).all()


def test_np_random_is_seeded_for_each_sample_and_an_exception_reaches_the_caller(path):
    assert len({image.tobytes() for image in in_any_arrangement(path, [T.Poison(0, 1, range(24)), Noise()])}) == 24
    with pytest.raises(KeyError, match="seventy-seven") as raised:
        epoch(path, [T.Poison(77, 1, [13]), Noise()])
    assert "(Noise)" in raised.value.__notes__[0]


@numba.njit
def halved(value, times):
    return value >> times


def with_helpers(source, target, flips):
    def mirrored(x):
        return source.shape[1] - 1 - x

    for y in numba.prange(len(source)):
        for x, channel in np.ndindex(source.shape[1:]):
            target[y, x, channel] = halved(source[y, mirrored(x) if flips else x, channel], 2)


def with_an_early_return(source, target, flips):
    target[:] = source
    if not flips:
        return
    source = source[::-1]
    rows = [row.sum() % 256 for row in source]
    while rows:
        value = rows.pop()
        target[len(rows)] = value


def with_its_own_try(source, target, flips):
    try:
        if flips:
            raise ValueError
        target[:] = source
    except Exception:
        target[:] = 7


def with_object_mode(source, target, flips):
    with numba.objmode(level="int64"):
        level = int(np.median(source))
    target[:] = level


@pytest.mark.filterwarnings("ignore:.*Code running in object mode")
@pytest.mark.parametrize("apply", [with_helpers, with_an_early_return, with_its_own_try, with_object_mode])
def test_a_compiled_function_does_what_python_does(path, apply, monkeypatch):
    stage = type("Own", (Flip,), {"apply": staticmethod(apply)})()
    compiled = epoch(path, [stage])
    monkeypatch.setattr(Compiler, "is_enabled", False)
    assert (epoch(path, [stage]) == compiled).all()


def test_each_resolution_is_right_and_images_at_their_own_size_compile_once(tmp_path):
    images = [noise((5 + n, 40 + n, 3)) for n in range(4)]
    path = write_images(tmp_path / "sizes.ffcv", images)
    for side in (33, 70):
        crops = [epoch(path, [CenterCropRGBImageDecoder((side, side), 1), flip]) for flip in (Flip(), BUILT_IN_FLIP)]
        assert (crops[0] == crops[1]).all()

    loader = Loader(path, 1, pipelines={"image": [Flip()], "label": None}, seed=0)
    expected = [
        batch.copy() for (batch,) in Loader(path, 1, pipelines={"image": [BUILT_IN_FLIP], "label": None}, seed=0)
    ]
    with event.install_recorder("numba:compile") as compilations:
        assert all(np.array_equal(batch, other) for (batch,), other in zip(loader, expected, strict=True))
    assert not compilations.buffer


def write_to_source(source, target, drawn):
    source[0] = 0


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"apply": lambda self, source, target, drawn: None}, "staticmethod"),
        ({"apply": staticmethod(lambda source, target, drawn: source)}, "returns a value"),
        ({"apply": staticmethod(write_to_source)}, "Numba cannot compile"),
        ({"draw": lambda self, draws: (draws.uniform(), draws.uniform())}, "a row for each sample"),
        ({"draw": lambda self, draws: np.zeros(3)}, "a row for each sample"),
    ],
)
def test_mistakes_are_refused_at_construction(path, members, message):
    with pytest.raises(PipelineError, match=rf"(?s)Mistaken.*{message}"):
        Loader(path, 4, pipelines={"image": [type("Mistaken", (Flip,), members)()]})


def test_normal_draws(path):
    seen = []

    class Looking(Flip):
        def draw(self, draws):
            seen.append(draws.normal(3, 2, size=1000))
            return draws.chance(1)

    epoch(path, [Looking()])
    assert np.quantile(seen[-1], [0.1587, 0.5, 0.9772]) == pytest.approx([1, 3, 7], abs=0.1)
