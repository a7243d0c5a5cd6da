import itertools
import json
import pickle
import runpy
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.transforms import v2

from ffcv_pipeline.cli.write import command as write
from ffcv_pipeline.errors import ConfigError, DatasetError
from ffcv_pipeline.presets import detection_loader
from tests.support.objects import write_coco, write_objects
from tests.support.pictures import picture, write_images

EXAMPLE = Path(__file__).parents[1] / "examples" / "mask_rcnn.py"
SIZES = [(150, 200), (240, 160), (120, 120), (100, 260)] * 2 + [(90, 70)] * 2
RECIPES = ["flip", "multiscale", "lsj", "ssd"]


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("coco"), SIZES)


@pytest.fixture(scope="module")
def sources(truth):
    shrunk = truth.parents[2] / "shrunk_coco.ffcv"
    write(truth, shrunk, max_resolution=110, annotations="boxes,instances,keypoints", workers=1)
    return {"in place": truth, "shrunk": shrunk}


def precision(truth, results, kind):
    dataset = COCO(truth)
    evaluation = COCOeval(dataset, dataset.loadRes(json.loads(json.dumps(results))), kind)
    evaluation.params.kpt_oks_sigmas = np.full(3, 0.025)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


@pytest.mark.parametrize("source", ["in place", "shrunk"])
@pytest.mark.parametrize(("recipe", "train"), [("flip", False), ("lsj", False), ("ssd", False), ("multiscale", True)])
def test_the_ground_truth_comes_back_as_it_was(truth, sources, source, recipe, train):
    loader = detection_loader(sources[source], train, 2, 160, "cpu", recipe=recipe, seed=0)
    results = [result for _, targets in loader for result in loader.to_coco(targets, targets)]
    assert len(results) == sum(number % 4 for number in range(len(SIZES)))
    assert precision(truth, results, "bbox") > 0.99 and precision(truth, results, "keypoints") > 0.99
    assert precision(truth, results, "segm") > 0.8


@pytest.mark.parametrize("recipe", RECIPES)
def test_targets_are_as_torchvision_takes_them(sources, recipe):
    loader, shapes = detection_loader(sources["shrunk"], True, 5, 64, "cpu", recipe=recipe, seed=0), set()
    for images, targets in [*loader, *loader, *loader]:
        for image, target in zip(images, targets, strict=True):
            boxes, count = target["boxes"], len(target["boxes"])
            assert image.dtype == boxes.dtype == torch.float32 and 0 <= image.min() < image.max() <= 1
            assert (boxes[:, 2:] > boxes[:, :2]).all() and (boxes[:, 2:] <= torch.tensor(image.shape[:0:-1])).all()
            assert target["labels"].dtype == torch.int64 and target["labels"].shape == (count,)
            assert target["masks"].dtype == torch.uint8 and target["masks"].shape == (count, *image.shape[1:])
            assert target["keypoints"].shape == (count, 3, 3) and target["keypoints"].isfinite().all()
            for box, (x, y, visibility) in zip(boxes, target["keypoints"][:, 0], strict=True):
                assert visibility == 0 or (box[0] - 2 <= x <= box[2] and box[1] <= y <= box[3])
            shapes.add(min(image.shape[1:]) if max(image.shape) < 106 else None)
    shapes -= {None}
    assert len(shapes) > 4 and min(shapes) >= 37 and max(shapes) <= 64 if recipe == "multiscale" else shapes <= {63, 64}


def test_keypoints_follow_their_boxes_without_a_column_of_numbers(tmp_path):
    path = write_objects(tmp_path / "a.ffcv", [picture(0, 80, 80)], [6], "raw")
    loader = detection_loader(path, True, 20, 40, "cpu", recipe="ssd", indices=[0] * 20, seed=0)
    [(_, targets)], stored = loader, loader.reader[0][3].reshape(6, 3, 3)
    assert {len(target["boxes"]) for target in targets} > {6}
    for mapped in loader.to_source(targets, targets):
        for points, label in zip(mapped["keypoints"].numpy(), mapped["category_ids"], strict=True):
            assert np.abs(stored[label - 1 :: 3, 0] - points[0]).max(axis=1).min() < 5


def test_ssds_colours_are_distributed_as_torchvisions(tmp_path):
    image = np.zeros((16, 16, 3), np.uint8)
    image[:] = 200, 90, 40
    path = write_objects(tmp_path / "a.ffcv", [image], [0], "raw")
    [(images, targets)] = detection_loader(path, True, 1500, 8, "cpu", recipe="ssd", indices=[0] * 1500, seed=0)
    is_whole = [target["to_source"][1, 1] == 2 for target in targets]
    ours = torch.stack([one[:, 4, 4] for one in itertools.compress(images, is_whole)]) * 255
    torch.manual_seed(0)
    distort, pixel = v2.RandomPhotometricDistort(), torch.tensor(image[:1, :1]).permute(2, 0, 1)
    theirs = torch.stack([distort(pixel).flatten() for _ in range(700)]).float()
    assert len(ours) > 600 and torch.allclose(ours.mean(0), theirs.mean(0), atol=10)
    assert torch.allclose(ours.std(0), theirs.std(0), atol=8)
    assert torch.allclose(ours.sort().values.std(0), theirs.sort().values.std(0), atol=3)


def test_yolo_in_place(tmp_path):
    for split in ("train", "val"):
        for folder in ("images", "labels"):
            (tmp_path / folder / split).mkdir(parents=True)
        cv2.imwrite(str(tmp_path / "images" / split / f"{split}.jpg"), picture(0, 50, 100))
        (tmp_path / "labels" / split / f"{split}.txt").write_text("1 0.1 0.2 0.5 0.2 0.5 0.8 0.1 0.8")
    (tmp_path / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [cat, dog]")
    loader = detection_loader(tmp_path / "data.yaml", False, 2, 100, "cpu")
    [(_, targets)] = loader
    [mapped] = loader.to_source(targets, targets)
    assert (mapped["image_id"], mapped["category_ids"], mapped["labels"].tolist()) == ("val", [1], [2])
    assert np.allclose(mapped["boxes"], [[10, 10, 50, 40]], atol=1e-3)
    assert (
        mapped["masks"].shape == (1, 50, 100)
        and mapped["masks"][0, 11:39, 11:49].all()
        and mapped["masks"].sum() < 1300
    )


def test_loaders_keywords_ranks_and_resuming(truth):
    def make(**more):
        return detection_loader(truth, True, 2, 48, "cpu", recipe="ssd", annotations="boxes", world_size=2, **more)

    def contents(batches):
        return [(one["image_id"], one["boxes"].tolist()) for batch in batches for one in batch[1]]

    whole, first, second = contents(make(rank=1, num_workers=1)), make(rank=1, with_indices=True), make(rank=1)
    batch = next(iter(first))
    second.load_state_dict(first.state_dict())
    assert contents([batch]) + contents(pickle.loads(pickle.dumps(second))) == whole
    assert [first.reader.image_ids[one] for one in batch[2]] == [key for key, _ in whole[:2]]
    assert set(batch[1][0]) == {"boxes", "labels", "image_id", "source_size", "to_source"}
    assert not {key for key, _ in whole} & {key for key, _ in contents(make(rank=0))}


def test_the_example_trains_and_scores_the_ground_truth_as_nearly_perfect(truth, monkeypatch, capsys):
    example = runpy.run_path(str(EXAMPLE))
    loader = detection_loader(truth, False, 2, 96, "cpu", recipe="lsj")
    answers = (targets for _, targets in detection_loader(truth, False, 2, 96, "cpu", recipe="lsj"))
    assert example["score"](lambda images: next(answers), loader, truth)["bbox"] > 0.95

    monkeypatch.setattr(sys, "argv", ["mask_rcnn.py", str(truth), str(truth), "--steps=2", "--resolution=64"])
    example["main"]()
    printed = capsys.readouterr().out
    assert "step 1: loss" in printed and "nan" not in printed and "bbox AP" in printed


def test_mistakes_are_explained(truth, tmp_path):
    with pytest.raises(ConfigError, match="'multiscale'"):
        detection_loader(truth, recipe="yolo")
    with pytest.raises(ConfigError, match="annotations"):
        detection_loader(truth, annotations="depth")
    with pytest.raises(DatasetError, match="needs boxes"):
        detection_loader(write_images(tmp_path / "a.ffcv", [picture(0, 8, 8)]))
    loader = detection_loader(truth, False, 1, 32, "cpu")
    _, targets = next(iter(loader))
    with pytest.raises(ConfigError, match=r"model\.eval"):
        loader.to_source({"loss": 1}, targets)
    with pytest.raises(ConfigError, match="label 91"):
        loader.to_source([{"boxes": torch.ones(1, 4), "labels": torch.tensor([91])}], targets)
