"""The `finetune` recipe on little data, heads that are new or kept, and runs that learn nothing."""

import json

import pytest
import torch

from tests.training import tiny
from tests.training.helpers import CLASSES, assert_identical, cli, write_colours

FROZEN = {"lr__backbone_ratio": 0, "training__freeze_bn": 1}


@pytest.fixture
def weights(trainer):
    trainer.run(logging__run_name="first", training__epochs=6)
    return trainer.folder / "first" / "final_weights.pt"


@pytest.mark.parametrize("samples, ranks, size", [(3, 1, 3), (20, 1, 4), (48, 1, 6), (48, 8, 8), (1000, 2, 64)])
def test_an_automatic_step_follows_the_size_of_the_dataset(tmp_path, samples, ranks, size):
    file = write_colours(tmp_path / "train.ffcv", samples, seed=0)
    shown = cli(
        "train",
        "--config-file=finetune",
        f"--data.train_dataset={file}",
        f"--dist.world_size={ranks}",
        "--dry-run",
        "--training.patience=0",
    )
    assert f"images a step: {size}\n" in shown.out and f"steps an epoch: {samples // size}\n" in shown.out


def test_only_a_new_head_starts_from_zero_and_learns_faster(trainer, weights):
    """Adam's first step moves each weight by the rate."""
    one_step = FROZEN | {"training__optimizer": "adamw", "training__weight_decay": 0, "training__epochs": 1}
    one_step |= {"training__batch_size": 50, "lr__lr_schedule_type": "constant", "lr__lr": 1e-3}
    one_step |= {"model__weights": weights, "lr__new_head_ratio": 30}
    assert "30 times the rate" in trainer.run(**one_step, model__num_classes=7).out
    assert trainer.weights()["fc.bias"].abs().tolist() == pytest.approx([0.03] * 7, rel=1e-3)

    renamed = write_colours(weights.with_name("renamed.ffcv"), 50, seed=0, class_names=list("abcdef"))
    for name, file, rate in (("kept", trainer.train_file, 1e-3), ("renamed", renamed, 0.03)):
        trainer.run(**one_step, data__train_dataset=file, data__val_dataset=file, logging__run_name=name)
        change = trainer.weights(name)["fc.bias"] - trainer.weights("first")["fc.bias"]
        assert change.abs().tolist() == pytest.approx([rate] * 6, rel=1e-2)


@pytest.mark.parametrize("mixup", [0, 0.2])
def test_a_kept_head_is_trained_by_class_name(trainer, weights, tmp_path, mixup):
    """The same images under rotated class numbers give the same weights, also after resuming."""
    settings = {"model__weights": weights, "augmentation__mixup_alpha": mixup, "lr__lr": 0.01}
    trainer.run(**settings, logging__run_name="straight")
    for split, count, seed in (("train", 50, 0), ("val", 31, 1)):
        file = write_colours(tmp_path / f"{split}.ffcv", count, seed, CLASSES[-1:] + CLASSES[:-1], rotate=1)
        settings[f"data__{split}_dataset"] = file
    assert "matched by name" in trainer.interrupt(5, **settings).out
    (weights.parent / "model.json").unlink()
    trainer.run(**settings)
    assert_identical(trainer.weights(), trainer.weights("straight"))
    assert trainer.metrics() == trainer.metrics("straight")
    assert json.loads((trainer.folder / "run" / "model.json").read_text())["class_names"] == CLASSES


def test_a_new_head_and_an_automatic_step_resume_exactly(trainer, tmp_path):
    torch.save(tiny.tiny(9).state_dict(), tmp_path / "nine.pt")
    settings = {"model__weights": tmp_path / "nine.pt", "lr__new_head_ratio": 3, "training__global_batch_size": "auto"}
    trainer.run(**settings, logging__run_name="unbroken")
    trainer.interrupt(5, **settings)
    assert "lr.new_head_ratio was 3" in trainer.refusal(**settings | {"lr__new_head_ratio": 2})
    trainer.run(**settings, training__batch_size=6)
    assert_identical(trainer.weights(), trainer.weights("unbroken"))


@pytest.mark.parametrize(
    "settings, evidence",
    [({}, "always guessing the most common class gives 19.4%"), ({"data__val_dataset": "none"}, "has 1.792")],
)
def test_a_run_that_ends_at_chance_says_so(trainer, settings, evidence):
    result = trainer.run(**settings, lr__lr=0)
    assert "Finished" not in result.out and "Ended at chance" in result.out and evidence in result.out
    assert all(cause in result.err for cause in ("no better than guessing", "there were 12", "lr.lr is 0", "preview"))
    learnt = trainer.run(**settings, logging__run_name="learnt")
    assert "Finished" in learnt.out and "guessing" not in learnt.err
