"""Mixup and CutMix: the labels must describe what happened to the images."""

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from ffcv_pipeline import transforms as T
from ffcv_pipeline.errors import PipelineError
from ffcv_pipeline.transforms.mixup import partners
from tests.transforms.helpers import array_file, box_of, distance, epoch, noise


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Every pixel of image i is 30 x i."""
    images = [np.full((9, 14, 3), 30 * index, np.uint8) for index in range(8)]
    return array_file(tmp_path_factory.mktemp("mixing") / "flat.ffcv", images)


@pytest.mark.parametrize("same_lambda", [True, False])
@pytest.mark.parametrize(
    ("dtype", "shape", "error"),
    [("u1", (5, 7, 3), 0.51), ("f4", (33,), 1e-4), ("f2", (5, 7, 1), 0.2), ("f8", (2, 3), 1e-4), ("i2", (5,), 0.51)],
)
def test_mixup(tmp_path, same_lambda, dtype, shape, error):
    arrays, arguments = noise((9, *shape), dtype), (0.8, same_lambda)
    path = array_file(tmp_path / "a.ffcv", arrays)
    images, rows = epoch(path, [T.ImageMixup(*arguments)], [T.LabelMixup(*arguments)], batch_size=4)
    assert (images.dtype, rows.dtype) == (dtype, np.float32)
    assert rows[:, :2].tolist() == [[*pair] for pair in enumerate([3, 0, 1, 2, 7, 4, 5, 6, 8])]
    assert len(set(rows[:, 2])) == (3 if same_lambda else 9)
    for image, (own, other, lam) in zip(images, rows.tolist(), strict=True):
        assert (
            distance(image, lam * arrays[int(own)].astype(float) + (1 - lam) * arrays[int(other)].astype(float)) < error
        )


def test_lambda_follows_the_beta_distribution(path):
    rows = epoch(path, None, [T.LabelMixup(0.4, False)], indices=[0] * 4000)[0]
    assert (rows[:, 2].mean(), rows[:, 2].var()) == pytest.approx((0.5, 1 / (8 * 0.4 + 4)), rel=0.05)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16])
@pytest.mark.parametrize("same_lambda", [True, False])
def test_cutmix_weighs_labels_by_their_pixels(path, dtype, same_lambda):
    stages = [T.Convert(dtype), T.ImageCutMix(1, same_lambda)], [T.LabelCutMix(1, same_lambda)]
    images, rows = epoch(path, *stages, batch_size=8, indices=list(range(8)) * 10)
    boxes = [box_of((image == 30 * row[1]).all(axis=2)) for image, row in zip(images, rows, strict=True)]
    assert (images == 30 * rows[:, :1, None, None]).mean(axis=(1, 2, 3)) == pytest.approx(rows[:, 2])
    assert [1 - height * width / (9 * 14) for _, _, height, width in boxes] == pytest.approx(rows[:, 2])
    assert 3 < len(set(boxes)) <= 10 if same_lambda else len(set(boxes)) > 30


def test_cutmix_is_distributed_as_in_torchvision(path):
    torch.manual_seed(0)
    theirs = [v2.CutMix(alpha=0.7).make_params([torch.zeros(1, 3, 9, 14)])["lam_adjusted"] for _ in range(1500)]
    _, rows = epoch(path, [T.ImageCutMix(0.7, False)], [T.LabelCutMix(0.7, False)], indices=[0] * 3000)
    assert (rows[:, 2].mean(), rows[:, 2].std()) == pytest.approx((np.mean(theirs), np.std(theirs)), abs=0.02)


@pytest.mark.parametrize(("arguments", "share"), [((9, 9, True, 0.25), 0.25), ((9, 0), 0), ((0, 9), 1)])
def test_each_batch_gets_one_kind_of_mix(path, arguments, share):
    labels = [T.LabelMixupOrCutMix(*arguments), T.ToTensor(), T.MixupToOneHot(8)]
    images, soft = epoch(path, [T.ImageMixupOrCutMix(*arguments)], labels, batch_size=2, indices=[1, 7] * 200)
    assert images.mean(axis=(1, 2, 3)) == pytest.approx(soft @ np.arange(0, 240, 30), abs=0.51)
    is_cut = np.isin(images, (30, 210)).all(axis=(1, 2, 3))
    assert (is_cut[::2] == is_cut[1::2]).all() and is_cut.mean() == pytest.approx(share, abs=0.08)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16])
@pytest.mark.parametrize("indices", [[0, 0, 0, 1, 1, 1, 2, 2, 2], [5, 1, 1, 1, 2, 3, 3, 5], [4, 4, 6]])
def test_a_repeat_is_mixed_with_another_image(path, dtype, indices):
    images, rows = epoch(path, [T.Convert(dtype), T.ImageMixup(5, False)], [T.LabelMixup(5, False)], indices=indices)
    own, other, lam = rows.T
    assert own.tolist() == indices and (own != other).all()
    assert images.mean(axis=(1, 2, 3), dtype=float) == pytest.approx(30 * (lam * own + (1 - lam) * other), abs=0.51)


def test_each_view_of_a_repeated_image_is_some_partner_once():
    assert sorted(partners(np.repeat([7, 3, 9], 4))) == list(range(12))


def test_two_samples_of_one_class_keep_their_whole_weight(path):
    (soft,) = epoch(path, None, [T.LabelMixup(1, False), T.MixupToOneHot(4)], indices=[2, 2, 2])
    assert soft == pytest.approx(np.tile([0, 0, 1, 0], (3, 1)))


def test_a_label_beyond_num_classes_is_an_error(path):
    with pytest.raises(PipelineError, match="label 7, but with num_classes=7"):
        epoch(path, None, [T.LabelMixup(1, False), T.ToTensor(), T.MixupToOneHot(7)])


@pytest.mark.parametrize("labels", [T.LabelMixup(0.5, True), T.LabelMixup(1, False), T.LabelCutMix(1, True)])
def test_image_and_label_stages_that_disagree_are_refused(path, labels):
    with pytest.raises(PipelineError, match="same arguments"):
        epoch(path, [T.ImageMixup(1, True)], [labels])
