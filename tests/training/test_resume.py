"""A run that is interrupted and continued is the run that was not."""

import fcntl
import os
import shutil

import pytest
import torch

from tests.training.helpers import STEPS, TINY_COMMAND, assert_identical, finish, write_colours

# Everything that has state: the optimiser, the loss scale, plateaus, dropout, batch norm and the resolution.
DEMANDING = {
    "training__optimizer": "adamw",
    "training__precision": "float16",
    "lr__lr": 0.2,
    "lr__lr_schedule_type": "plateau",
    "lr__plateau_patience": 0,
    "training__patience": 2,
    "training__epochs": 20,
    "resolution__max_res": 64,
    "resolution__start_ramp": 1,
    "resolution__end_ramp": 2,
}


def test_stopping_after_every_single_step_changes_nothing(trainer):
    trainer.run(**DEMANDING, logging__run_name="unbroken")
    log = trainer.log("unbroken")
    assert len(log) < 20 and log[-1]["current_lr"] < 0.2 and log[-1]["resolution"] == 64
    for step in range(len(log) * STEPS):
        stopped = trainer.interrupt(1, **DEMANDING)
        assert f"Stopped by SIGTERM at epoch {step // STEPS}, step {step % STEPS + 1}." in stopped.out
        (trainer.folder.parent / "struck-SIGTERM-1").unlink()
    trainer.run(**DEMANDING)
    assert trainer.metrics() == trainer.metrics("unbroken")
    for file in ("final_weights.pt", "best_weights.pt"):
        assert_identical(trainer.weights(file=file), trainer.weights("unbroken", file))


def test_a_killed_process_resumes_from_its_periodic_checkpoint(trainer):
    settings = {"training__checkpoint_every": 3, "training__batch_size": 6, "training__global_batch_size": 12}
    command = [*TINY_COMMAND, *trainer.arguments(**settings)]
    assert finish(command, trainer.fault(16, "SIGKILL"))[0] == -9  # In the middle of the eighth step.
    with (trainer.folder / "run" / "log").open("a") as log:
        log.write('{"timestamp": 17')
    assert "Resuming at epoch 1, step 2" in trainer.run(**settings).out
    trainer.run(**settings, logging__run_name="unbroken")
    assert_identical(trainer.weights(), trainer.weights("unbroken"))
    assert trainer.metrics() == trainer.metrics("unbroken")


def test_a_signal_during_validation_loses_no_training(trainer, monkeypatch):
    trainer.run(logging__run_name="unbroken")
    with monkeypatch.context() as patch:
        topk = torch.Tensor.topk
        patch.setattr(torch.Tensor, "topk", lambda *arguments: os.kill(os.getpid(), 15) or topk(*arguments))
        assert "Stopped by SIGTERM at epoch 0, step 4" in trainer.attempt().out
    assert trainer.log() == []
    trainer.run()
    assert trainer.metrics() == trainer.metrics("unbroken")


def test_an_epoch_is_saved_before_it_is_validated(trainer, monkeypatch):
    def exhausted(*_):
        raise torch.cuda.OutOfMemoryError

    trainer.run(logging__run_name="unbroken")
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "topk", exhausted)
        assert "Lower validation.batch_size" in trainer.refusal()
    assert f"Resuming at epoch 0, step {STEPS}" in trainer.run().out
    assert trainer.metrics() == trainer.metrics("unbroken")


def test_the_seed_matters(trainer):
    trainer.run(logging__run_name="other", training__seed=1)
    trainer.run()
    assert not torch.equal(trainer.weights()["fc.weight"], trainer.weights("other")["fc.weight"])


def flip_a_weight(path):
    data = bytearray(path.read_bytes())
    data[data.index(torch.load(path, weights_only=True)["model"]["conv2.weight"].numpy().tobytes()) + 99] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [flip_a_weight, lambda path: os.truncate(path, 5000), lambda path: os.truncate(path, 0), os.unlink],
    ids=["one-bit", "truncated", "empty", "missing"],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(trainer, damage):
    trainer.run(logging__run_name="unbroken")
    trainer.run()
    damage(trainer.folder / "run" / "checkpoint.pt")
    result = trainer.run()
    assert "Resuming at epoch 2, step 0" in result.out
    assert ("checkpoint.pt is damaged" in result.err) == (damage is not os.unlink)
    assert_identical(trainer.weights(), trainer.weights("unbroken"))
    assert trainer.metrics() == trainer.metrics("unbroken")
    assert trainer.weights(file="checkpoint_previous.pt")["state"]["epoch"] == 2


def test_a_run_is_never_silently_begun_again(trainer):
    trainer.run()
    metrics, weights, folder = trainer.metrics(), trainer.weights(), trainer.folder / "run"
    assert "epoch 0:" not in trainer.run().out
    assert "would overwrite" in trainer.refusal(training__eval_only=1, model__weights=folder / "final_weights.pt")
    torch.save(trainer.weights(file="checkpoint.pt") | {"version": 4}, folder / "checkpoint.pt")
    assert "version 4" in trainer.refusal()
    for path in folder.glob("checkpoint*"):
        path.write_text("ruined")
    assert "Every checkpoint" in trainer.refusal()
    for path in folder.glob("checkpoint*"):
        path.unlink()
    assert "finished run" in trainer.refusal()
    assert trainer.metrics() == metrics
    assert_identical(trainer.weights(), weights)


def test_a_full_disk_leaves_the_last_checkpoint_intact(trainer):
    trainer.interrupt(2)
    (trainer.folder / "run" / ".checkpoint.pt.partial").symlink_to("/dev/full")
    assert "checkpoint.pt could not be written (No space left on device)" in trainer.refusal()
    assert "Resuming at epoch 0, step 2" in trainer.run().out


@pytest.mark.parametrize(
    "name, value",
    [
        ("lr.lr", 0.2),
        ("model.arch", "tiny_plain"),
        ("training.epochs", 4),
        ("training.seed", 1),
        ("training.batch_size", 6),
        ("training.global_batch_size", 24),
        ("data.order", "quasi_random"),
    ],
)
def test_a_contradicting_config_is_refused_by_key(trainer, name, value):
    trainer.interrupt(2)
    params = (trainer.folder / "run" / "params.json").read_text()
    assert f"{name} was" in trainer.refusal(**{name: value})
    assert (trainer.folder / "run" / "params.json").read_text() == params


def test_leaving_the_page_cache_on_resume_says_how_to_keep_the_order(trainer):
    trainer.interrupt(2)
    assert "--data.order=random" in trainer.refusal(data__in_memory=0)
    trainer.run(data__in_memory=0, data__order="random")
    assert (trainer.folder / "run" / "final_weights.pt").exists()


def test_the_data_may_move_but_not_change(trainer, tmp_path):
    trainer.interrupt(2)
    other = write_colours(tmp_path / "other.ffcv", 50, seed=9)
    assert f"data.train_dataset ({other}) holds other samples" in trainer.refusal(data__train_dataset=other)
    moved = shutil.copy(trainer.train_file, tmp_path / "moved.ffcv")
    trainer.run(data__train_dataset=moved, data__num_workers=2, training__batch_size=4, training__global_batch_size=12)


def test_two_processes_cannot_train_in_one_folder(trainer, monkeypatch):
    monkeypatch.setattr("ffcv_pipeline.training.run.folder._SECONDS_TO_WAIT_FOR_LOCK", 0)
    trainer.interrupt(2)
    with (trainer.folder / "run" / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert "Another process is training" in trainer.refusal()
