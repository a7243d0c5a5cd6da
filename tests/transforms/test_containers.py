"""RandomApply and RandomChoice."""

import numpy as np
import pytest

from ffcv_pipeline import transforms as T
from ffcv_pipeline.pipeline import SampleStage
from tests.transforms.helpers import array_file, noise, repeated

IMAGE = noise((9, 11, 3))
MIRROR, TURN_OVER, INVERT = T.RandomHorizontalFlip(1), T.RandomVerticalFlip(1), T.RandomSolarize(0, 1)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return array_file(tmp_path_factory.mktemp("containers") / "a.ffcv", [IMAGE])


def shares(path, stage, *outcomes):
    results = repeated(path, 2000, stage)
    found = [(results == outcome).all(axis=(1, 2, 3)).mean() for outcome in outcomes]
    assert sum(found) == pytest.approx(1)
    return found


def test_apply_takes_all_of_its_stages_or_none(path):
    stage = T.RandomApply([MIRROR, INVERT, TURN_OVER, MIRROR], 0.3)
    assert shares(path, stage, IMAGE, 255 - IMAGE[::-1]) == pytest.approx([0.7, 0.3], abs=0.04)


def test_a_choice_follows_its_weights(path):
    stage = T.RandomChoice([MIRROR, [], INVERT, [INVERT, TURN_OVER]], [1, 3, 0, 6])
    assert shares(path, stage, IMAGE[:, ::-1], IMAGE, 255 - IMAGE[::-1]) == pytest.approx([0.1, 0.3, 0.6], abs=0.04)


def test_nested_stages_draw_independently(path):
    flip = T.RandomHorizontalFlip()
    stage = T.RandomApply([T.RandomChoice([[flip, flip], INVERT])])
    assert shares(path, stage, IMAGE, IMAGE[:, ::-1], 255 - IMAGE) == pytest.approx([5 / 8, 1 / 8, 1 / 4], abs=0.04)


def test_routes_may_pass_through_other_sizes(path):
    stage = T.RandomChoice([T.CenterCrop(5), [T.CenterCrop(1001), MIRROR, T.CenterCrop(5)]])
    results = repeated(path, 20, stage)
    assert {one.tobytes() for one in results} == {IMAGE[2:7, 3:8].tobytes(), IMAGE[2:7, 7:2:-1].tobytes()}


def test_an_error_in_a_nested_stage_reaches_the_caller(path):
    class Failing(SampleStage):
        @staticmethod
        def apply(source, target, drawn):
            raise ValueError("too dark")

    with pytest.raises(ValueError, match="too dark"):
        repeated(path, 20, T.RandomApply([MIRROR, Failing()]))


def test_erasing_several_boxes_in_place(path):
    stage = T.RandomErasing(1, (0.1, 0.2), value="random_color", count=3)
    images = repeated(path, 100, T.NormalizeImage(-1000, 1, np.float32), stage)
    assert ((images == IMAGE + 1000.0) | (images < 500)).all()
    assert np.median([len(np.unique(image[image < 500])) for image in images]) == 9
