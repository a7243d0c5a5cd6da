"""Runs on the CPU that read their steps as late as a GPU's are read, against runs that read them at once."""

import time

import pytest
import torch

from ffcv_pipeline.training.distributed.ranks import Ranks
from ffcv_pipeline.training.step import reports
from tests.cuda import tensors
from tests.cuda.machine import Machine
from tests.training.helpers import assert_identical
from tests.training.test_optimisation import poison

SETTINGS = {"training__batch_size": 7, "training__epochs": 2, "training__precision": "float16"}  # Seven steps an epoch.


def read_late(monkeypatch):
    monkeypatch.setitem(reports.REPORT_DELAY, "cpu", reports.REPORT_DELAY["cuda"])


@pytest.mark.parametrize("signalled, every, stopped", [(2, 0, 4), (6, 0, 7), (2, 3, 3)])
def test_a_late_stop_saves_an_exact_checkpoint(trainer, monkeypatch, signalled, every, stopped):
    trainer.run(**SETTINGS, logging__run_name="unbroken")
    trainer.interrupt(stopped, **SETTINGS, logging__run_name="prompt")
    read_late(monkeypatch)
    result = trainer.interrupt(signalled, **SETTINGS, training__checkpoint_every=every)
    assert f"Stopped by SIGTERM at epoch 0, step {stopped}." in result.out
    late, prompt = (trainer.weights(name, "checkpoint.pt") for name in ("run", "prompt"))
    assert_identical(late["model"], prompt["model"])
    assert (late["loader"], late["scaler"]) == (prompt["loader"], prompt["scaler"])
    assert all(late["state"]["tally"][key] == prompt["state"]["tally"][key] for key in ("loss", "images"))
    trainer.run(**SETTINGS, training__checkpoint_every=every)
    assert_identical(trainer.weights(), trainer.weights("unbroken"))
    assert trainer.metrics() == trainer.metrics("unbroken")


def test_divergence_names_the_tenth_bad_step_and_no_bad_step_is_saved(trainer, monkeypatch):
    read_late(monkeypatch)
    poison(monkeypatch, range(8, 1000))
    message = trainer.refusal(training__checkpoint_every=4, training__batch_size=2)
    assert "not been finite for 10 steps, at step 17 of epoch 0" in message
    assert trainer.weights(file="checkpoint.pt")["state"]["step"] == 4


@pytest.mark.parametrize("on_gpu, on_host", [(1000, 0), (0, 1000)], ids=["the GPU waits", "only the host waits"])
def test_on_a_gpu_the_data_wait_is_the_time_that_its_stream_stood_still(monkeypatch, on_gpu, on_host):
    machine, pushed = Machine(gpus=1), [1]
    monkeypatch.setattr(time, "perf_counter", lambda: pushed[0])

    def batches():
        while True:
            pushed[0] += on_host
            machine.current_stream().enqueue(lambda: pushed.append(pushed.pop() + on_gpu))
            yield

    with tensors.install(machine, monkeypatch):
        queued, read = reports.Reports(Ranks(0, 1, torch.device("cuda", 0))), []
        for step in range(5):
            list(queued.take(batches(), 3, is_timed=step > 0))
            read += queued.add(step, 0.1, torch.full((), step, dtype=torch.float32, device="cuda"), 0)
        assert [report.loss for report in read] == [0, 1, 2]
        monkeypatch.setattr(Ranks, "gather", lambda self, value: torch.tensor(value))
        pending, wait = queued.flush()
    assert wait + sum(report.wait_seconds for report in read + pending) == 4 * 3 * on_gpu
