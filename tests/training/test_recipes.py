"""The pieces of the modern recipes, against timm's and torch's own."""

import math

import pytest
import timm.loss
import timm.optim
import timm.utils
import torch
import torchvision
import yaml
from torch.optim import lr_scheduler as schedulers

from ffcv_pipeline.presets import imagenet_loader
from ffcv_pipeline.training.step.gradients import binary_cross_entropy
from ffcv_pipeline.training.step.learner import Learner
from ffcv_pipeline.traversal_order import RepeatedAugmentation
from tests.training import tiny
from tests.training.helpers import STEPS, assert_identical, cli, tiny_with
from tests.training.test_optimisation import poison

A3 = {
    "training__optimizer": "lamb",
    "training__loss": "bce",
    "training__decay_biases": 0,
    "training__weight_decay": 0.3,
    "training__beta2": 0.95,
    "training__clip_grad_norm": 1,
    "training__ema_decay": 0.7,
    "lr__lr": 0.05,
    "lr__min_lr": 0.01,
    "lr__lr_schedule_type": "cosine",
    "lr__warmup_epochs": 1,
    "lr__warmup_start": 0.2,
}


@pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")
@pytest.mark.parametrize("optimizer, every, start", [("lamb", 1, 0), ("adamw", 2, 1)])
def test_training_matches_a_loop_of_timms_parts(trainer, monkeypatch, optimizer, every, start):
    """Steps 0 and 5 are not finite, and the plain loop leaves them out."""
    monkeypatch.setattr(torch.nn.Dropout, "forward", lambda self, values: values)
    # A bias before batch norm has a gradient of pure rounding noise, which Adam would blow up.
    monkeypatch.setattr(tiny.Tiny, "__init__", without_first_bias(tiny.Tiny.__init__))
    with monkeypatch.context() as patch:
        poison(patch, {1, 6})
        changes = {"training__optimizer": optimizer, "training__ema_every": every, "training__ema_start_epoch": start}
        trainer.run(**A3 | changes)

    torch.manual_seed(0)
    model = tiny.tiny().to(memory_format=torch.channels_last)
    theirs = timm.optim.create_optimizer_v2(model, optimizer, lr=0.05, weight_decay=0.3, betas=(0.9, 0.95))
    phases = schedulers.LinearLR(theirs, 0.2, 1, STEPS), schedulers.CosineAnnealingLR(theirs, 2 * STEPS, 0.01)
    scheduler = schedulers.SequentialLR(theirs, phases, [STEPS])
    average, criterion = timm.utils.ModelEmaV3(model, 0.7), timm.loss.BinaryCrossEntropy(0.1)
    loader = imagenet_loader(trainer.train_file, batch_size=12, resolution=32, device="cpu", seed=0)
    for number, (images, labels) in enumerate(batch for _ in range(3) for batch in loader):
        if number not in (0, 5):
            theirs.zero_grad()
            criterion(model(images), labels).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            theirs.step()
            if number < start * STEPS:
                average.set(model)
            elif (number + 1) % every == 0:
                average.update(model)
        scheduler.step()

    close = {"rtol": 1e-4, "atol": 2e-5}
    torch.testing.assert_close(trainer.weights(file="checkpoint.pt")["model"], dict(model.state_dict()), **close)
    torch.testing.assert_close(trainer.weights(), dict(average.module.state_dict()), **close)
    last = trainer.log()[-1]
    assert (last["top_1"], last["top_5"], last["val_loss"]) == pytest.approx(trainer.scores(average.module), rel=1e-3)
    assert last["top_1_without_ema"] == pytest.approx(trainer.scores(model)[0])


def without_first_bias(initialise):
    def patched(self, *arguments, **keywords):
        initialise(self, *arguments, **keywords)
        self.conv1.bias = None

    return patched


@pytest.mark.parametrize("threshold", [None, 0.2])
def test_bce_on_mixed_labels_is_timms(threshold):
    torch.manual_seed(0)
    logits, labels = torch.randn(8, 5), torch.randint(5, (8,))
    smoothed, plain = (timm.data.mixup.mixup_target(labels, 5, 0.15, smoothing) for smoothing in (0.1, 0))
    expected = timm.loss.BinaryCrossEntropy(target_threshold=threshold)(logits, smoothed)
    torch.testing.assert_close(binary_cross_entropy(logits, plain, 0.1, threshold) / 8, expected)


def test_lamb_unscales_float16_gradients(trainer):
    settings = A3 | {"model__arch": "tiny_plain", "training__epochs": 1, "lr__lr": 0.01, "training__clip_grad_norm": 0}
    trainer.run(**settings, training__precision="float16")
    trainer.run(**settings, logging__run_name="full")
    ours, full = (trainer.weights(name, "checkpoint.pt")["optimizer"]["state"] for name in ("run", "full"))
    torch.testing.assert_close(ours, full, rtol=0.05, atol=1e-3)


def test_all_of_it_resumes_exactly(trainer):
    settings = A3 | {"training__ema_every": 2, "augmentation__repeats": 3, "augmentation__mixup_alpha": 0.2}
    trainer.run(**settings, logging__run_name="unbroken")
    trainer.interrupt(7, **settings)
    trainer.run(**settings, data__decode_on="auto", data__cache_dir=trainer.folder / "cache")
    assert_identical(trainer.weights(), trainer.weights("unbroken"))
    assert trainer.metrics() == trainer.metrics("unbroken")
    best = max(trainer.log(), key=lambda line: line["top_1"])
    assert trainer.scores(tiny_with(trainer.weights(file="best_weights.pt")))[2] == pytest.approx(
        best["val_loss"], 1e-4
    )


def test_an_average_that_could_not_catch_up_is_pointed_out(trainer):
    assert "After the run's 4 updates, 96%" in trainer.run(training__ema_decay=0.99, training__epochs=1).err


def test_the_preprocessing_keys_reach_both_loaders(trainer, monkeypatch):
    seen, step = [], Learner.step
    monkeypatch.setattr(
        Learner, "step", lambda self, batches, *rest: step(self, (seen.append(b) or b for b in batches), *rest)
    )
    trainer.run(
        training__epochs=1,
        data__mean="10, 20, 30",
        data__std=50,
        augmentation__crop_scale="[0.5,0.6]",
        augmentation__horizontal_flip=0,
        augmentation__repeats=3,
        validation__crop_ratio=0.5,
    )
    common = {"resolution": 32, "device": "cpu", "mean": (10, 20, 30), "std": 50}
    order = {"order": RepeatedAugmentation, "order_kwargs": {"repeats": 3}, "seed": 0}
    expected = imagenet_loader(trainer.train_file, batch_size=12, scale=(0.5, 0.6), flip=False, **order, **common)
    assert_identical(seen, list(expected))
    [(images, labels)] = imagenet_loader(trainer.val_file, False, 99, crop_ratio=0.5, **common)
    loss = torch.nn.functional.cross_entropy(tiny_with(trainer.weights()).eval()(images), labels)  # Not mirrored.
    assert trainer.log()[0]["val_loss"] == pytest.approx(loss.item(), rel=1e-5)


def test_validating_every_few_epochs(trainer):
    trainer.run(validation__every=2, training__epochs=5)
    assert [line["epoch"] for line in trainer.log() if line["top_1"] is not None] == [1, 3, 4]


def test_training_without_validation(trainer):
    trainer.run(logging__run_name="validated")
    for key, value in [("training.patience", 1), ("lr.lr_schedule_type", "plateau")]:
        assert "needs validation" in trainer.refusal(data__val_dataset="none", **{key: value})
    assert "nothing is validated" in trainer.run(data__val_dataset="none").out
    assert [line["top_1"] for line in trainer.log()] == [None] * 3
    assert_identical(trainer.weights(), trainer.weights("validated"))
    trainer.interrupt(2, data__val_dataset="none", logging__run_name="later")
    trainer.run(logging__run_name="later")
    assert trainer.metrics("later") == trainer.metrics("validated")


def test_the_floor_holds_for_the_step_schedule(trainer):
    trainer.run(lr__lr_schedule_type="step", lr__step_length=1, lr__min_lr=0.02)
    assert [line["current_lr"] for line in trainer.log()] == pytest.approx([0.0325, 0.02, 0.02])


@pytest.mark.parametrize(
    "changes, expected",
    [
        ({"data.mean": "0.485,0.456,0.406"}, "scale of 0 to 255, which is 123.675,116.28,103.53"),
        ({"data.std": "1,2"}, "one number, or three"),
        ({"data.std": "0"}, "greater than 0"),
        ({"augmentation.crop_scale": "0.5"}, "two numbers"),
        ({"augmentation.crop_scale": "8,100"}, "up to 1"),
        ({"lr.min_lr": 1}, "is above lr.lr"),
        ({"augmentation.repeats": 3, "data.in_memory": 0}, "--data.order=random"),
    ],
)
def test_bad_input_is_explained(trainer, changes, expected):
    assert expected in trainer.refusal(**changes)


def test_the_recipes_agree_with_their_published_weights():
    v2, a3 = (yaml.safe_load(cli("train", "--dry-run", "--config-file", name).out) for name in RECIPES)
    theirs = torchvision.models.ResNet50_Weights.IMAGENET1K_V2.transforms()
    assert (v2["validation"]["resolution"], v2["data"]["interpolation"]) == (224, theirs.interpolation.value)
    assert v2["validation"]["crop_ratio"] == pytest.approx(theirs.crop_size[0] / theirs.resize_size[0])
    training = v2["training"]
    adjustment = training["global_batch_size"] * training["ema_every"] / training["epochs"]
    assert math.isclose(1 - training["ema_decay"], (1 - 0.99998) * adjustment, rel_tol=1e-6)
    theirs = timm.get_pretrained_cfg("resnet50.a3_in1k")
    assert (a3["resolution"]["max_res"], a3["data"]["interpolation"]) == (theirs.input_size[-1], theirs.interpolation)
    assert a3["validation"]["resolution"] == theirs.test_input_size[-1]
    assert a3["validation"]["crop_ratio"] == theirs.test_crop_pct


RECIPES = "rn50_torchvision_v2", "rn50_a3"


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_recipes_run(trainer, recipe):
    small = {"training__global_batch_size": 12, "training__epochs": 1, "model__arguments": "none"}
    result = cli(*trainer.arguments(**small), "--config-file", recipe)
    assert result.status == 0 and trainer.log()[0]["train_loss"] > 0, result.err
