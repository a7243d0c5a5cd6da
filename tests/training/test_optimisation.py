"""The trainer's weights against those of a plain loop made of torch's own parts."""

import math
import re

import pytest
import torch
from torch.optim import lr_scheduler as schedulers

from ffcv_pipeline.presets import imagenet_loader
from tests.training import tiny
from tests.training.helpers import STEPS, cli, tiny_with

TOTAL = 3 * STEPS


def warmed_up(optimizer, then):
    warm_up = schedulers.LinearLR(optimizer, 1e-4, 1, STEPS)
    return schedulers.SequentialLR(optimizer, [warm_up, then], [STEPS])


SCHEDULES = {
    "cyclic": lambda optimizer: warmed_up(optimizer, schedulers.LinearLR(optimizer, 1, 0, TOTAL - STEPS)),
    "cosine": lambda optimizer: warmed_up(optimizer, schedulers.CosineAnnealingLR(optimizer, TOTAL - STEPS)),
    "constant": lambda optimizer: schedulers.LinearLR(optimizer, 1e-4, 1, STEPS),
}


def plain_loop(trainer, model, *, optimizer, schedule, lr, ratio=1.0, clip=0, freeze=False, dtype=None):
    """Trains `model` on whole batches, and returns each epoch's mean loss."""
    groups = [
        {"params": [*model.conv1.parameters(), *model.conv2.parameters()], "lr": lr * ratio},
        {"params": list(model.norm.parameters()), "lr": lr * ratio, "weight_decay": 0},
        {"params": list(model.fc.parameters())},
    ]
    make = torch.optim.AdamW if optimizer == "adamw" else lambda *a, **k: torch.optim.SGD(*a, momentum=0.9, **k)
    optimizer = make(groups, lr=lr, weight_decay=0.05)
    scheduler = SCHEDULES[schedule](optimizer)
    scaler = torch.amp.GradScaler("cpu", enabled=dtype == torch.float16)
    loader = imagenet_loader(trainer.train_file, batch_size=12, resolution=32, device="cpu", seed=0)
    model.train(not freeze)
    losses = []
    for _ in range(3):
        for images, labels in loader:
            with torch.autocast("cpu", dtype, enabled=dtype is not None):
                loss = torch.nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            if clip:
                torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
            losses.append(loss.item())
    return torch.tensor(losses).view(3, STEPS).mean(1).tolist()


@pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")
@pytest.mark.parametrize(
    "arch, micro_batch, case",
    [
        ("tiny", 12, {"optimizer": "sgd", "schedule": "cyclic", "lr": 0.1}),
        (
            "tiny",
            5,
            {"optimizer": "adamw", "schedule": "cosine", "lr": 0.01, "ratio": 0.1, "clip": 0.1, "freeze": True},
        ),
        ("tiny_plain", 5, {"optimizer": "sgd", "schedule": "constant", "lr": 0.3, "clip": 0.1}),
        ("tiny_plain", 12, {"optimizer": "sgd", "schedule": "cyclic", "lr": 0.3, "clip": 0.1, "dtype": torch.float16}),
        ("tiny_plain", 12, {"optimizer": "sgd", "schedule": "cyclic", "lr": 0.1, "dtype": torch.bfloat16}),
    ],
    ids=["sgd", "adamw-frozen-accumulated", "clipped-after-accumulation", "clipped-after-unscaling", "bfloat16"],
)
def test_training_matches_a_plain_torch_loop(trainer, tmp_path, monkeypatch, arch, micro_batch, case):
    monkeypatch.setattr(torch.nn.Dropout, "forward", lambda self, values: values)
    torch.manual_seed(3)
    model = getattr(tiny, arch)()
    torch.save(model.state_dict(), tmp_path / "start.pt")
    trainer.run(
        model__arch=arch,
        model__weights=tmp_path / "start.pt",
        lr__lr=case["lr"],
        lr__lr_schedule_type=case["schedule"],
        lr__warmup_epochs=int(case["schedule"] != "cyclic"),
        lr__backbone_ratio=case.get("ratio", 1),
        training__optimizer=case["optimizer"],
        training__weight_decay=0.05,
        training__clip_grad_norm=case.get("clip", 0),
        training__freeze_bn=case.get("freeze", False),
        training__precision=str(case.get("dtype", torch.float32)).removeprefix("torch."),
        training__batch_size=micro_batch,
        training__global_batch_size=12,
    )
    assert not torch.equal(trainer.weights()["fc.bias"], model.fc.bias)  # The scaler has not skipped every step.
    losses = plain_loop(trainer, model.to(memory_format=torch.channels_last), **case)
    torch.testing.assert_close(trainer.weights(), dict(model.state_dict()), rtol=0, atol=2e-5)
    assert [line["train_loss"] for line in trainer.log()[1:]] == pytest.approx(losses, abs=1e-5)


def test_the_step_schedule_joins_the_values_of_steplr(trainer):
    arguments = trainer.arguments(lr__lr_schedule_type="step", lr__step_length=2, training__epochs=5)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    scheduler, expected = schedulers.StepLR(optimizer, 2, 0.1), []
    for _ in range(5):
        expected += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    shown = re.findall(r"^# +\d+ +32 +(\S+)", cli(*arguments, "--dry-run").out, re.MULTILINE)
    assert list(map(float, shown)) == pytest.approx(expected)
    cli(*arguments)
    last_steps = [now / 4 + then * 3 / 4 for now, then in zip(expected, [*expected[1:], 0], strict=True)]
    assert [line["current_lr"] for line in trainer.log()] == pytest.approx(last_steps)


def test_the_plateau_schedule_is_reducelronplateau(trainer):
    trainer.run(
        lr__lr_schedule_type="plateau",
        lr__plateau_patience=1,
        lr__step_ratio=0.5,
        training__epochs=14,
        logging__log_level=0,
    )
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    scheduler = schedulers.ReduceLROnPlateau(optimizer, "max", factor=0.5, patience=1, threshold=0)
    for line in trainer.log():
        assert line["current_lr"] == pytest.approx(optimizer.param_groups[0]["lr"])
        scheduler.step(line["top_1"])
    assert line["current_lr"] <= 0.025


def test_patience_stops_the_run_and_the_best_weights_are_kept(trainer):
    result = trainer.run(training__epochs=50, training__patience=3, lr__lr_schedule_type="constant")
    log = trainer.log()
    best = max(log, key=lambda line: line["top_1"])
    assert len(log) == best["epoch"] + 1 + 3 < 50
    assert "Stopping early" in result.out
    assert trainer.scores(tiny_with(trainer.weights(file="best_weights.pt")))[2] == pytest.approx(
        best["val_loss"], 1e-4
    )


def poison(monkeypatch, calls):
    """Make the images of these training passes infinite, which also reaches batch norm's statistics."""
    forward, seen = tiny.Tiny.forward, [0]

    def poisoned(self, images):
        seen[0] += self.training
        return forward(self, images * math.inf if self.training and seen[0] in calls else images)

    monkeypatch.setattr(tiny.Tiny, "forward", poisoned)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_passing_non_finite_loss_leaves_no_trace(trainer, monkeypatch, precision):
    poison(monkeypatch, {2, 4, 12})
    trainer.run(training__precision=precision)
    assert all(value.isfinite().all() for value in trainer.weights().values())
    assert all(line["train_loss"] > 0 and line["val_loss"] > 0 for line in trainer.log())


@pytest.mark.parametrize("batch_size, last_step", [(12, 12), (2, 16)], ids=["a-whole-epoch", "ten-steps"])
def test_a_lasting_one_stops_the_run_and_keeps_the_last_good_checkpoint(trainer, monkeypatch, batch_size, last_step):
    poison(monkeypatch, range(7, 1000))
    message = trainer.refusal(training__checkpoint_every=1, training__batch_size=batch_size, training__epochs=9)
    assert f"not been finite for {last_step - 6} steps" in message and "checkpoint.pt" in message
    saved = trainer.weights(file="checkpoint.pt")
    assert saved["model"]["norm.num_batches_tracked"] == 6
    assert all(value.isfinite().all() for value in saved["model"].values())
    assert not (trainer.folder / "run" / "final_weights.pt").exists()


def test_real_divergence_is_caught(trainer):
    assert "not been finite" in trainer.refusal(lr__lr=1e30, training__epochs=1, model__arch="tiny_plain")


def test_weights_that_overflow_in_the_last_step_are_not_saved(trainer):
    settings = {"lr__lr_schedule_type": "constant", "training__batch_size": 50, "training__epochs": 1}
    assert "weights overflowed" in trainer.refusal(**settings, lr__lr=1e30, training__weight_decay=1e30)
    assert not list((trainer.folder / "run").glob("*.pt"))


@pytest.mark.slow
def test_compiled_training_matches_eager_training(trainer):
    settings = {"model__arch": "tiny_plain", "training__epochs": 2}
    trainer.run(**settings, logging__run_name="eager", training__channels_last=0)
    torch._dynamo.utils.counters.clear()
    trainer.run(**settings, training__compile=1)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1
    torch.testing.assert_close(trainer.weights(), trainer.weights("eager"), rtol=0, atol=1e-4)
