"""Lost terminals, full disks, repeated signals and short memory: none costs a run its checkpoint."""

import errno
import io
import os
import pty
import resource
import signal
import sys

import psutil
import pytest
import torch

from ffcv_pipeline._utils.progress import Progress
from ffcv_pipeline.errors import ConfigError, ResourceError
from ffcv_pipeline.training.distributed.stopping import Stopped, StopRequest, handlers_restored
from ffcv_pipeline.training.run import checkpoints
from ffcv_pipeline.training.run.log import Log, make_line
from tests.support.limits import limited, short_of_address_space
from tests.training.helpers import started

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it relies on Linux's limits and devices")
ON_TERMINAL = """
import os, signal, sys
from tests.training import forking

terminal = os.open(sys.argv.pop(1), os.O_RDWR | os.O_NOCTTY)
for descriptor in range(3):
    os.dup2(terminal, descriptor)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
forking.main()
"""


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_terminal_closes(trainer, ranks):
    ours, theirs = pty.openpty()
    arguments = trainer.arguments(training__epochs=10**5, training__distributed=1, dist__world_size=ranks, dist__port=0)
    command = [sys.executable, "-c", ON_TERMINAL, os.ttyname(theirs), "tests.training.tiny", *arguments]
    with started(command, {"TERM": "xterm"}) as process:
        seen = b""
        while b"top-1" not in seen:
            seen += os.read(ours, 4096)
        children = psutil.Process(process.pid).children(recursive=True)
        os.close(theirs)
        os.close(ours)
        process.send_signal(signal.SIGHUP)
        assert process.wait(120) == 129
        assert not any(child.is_running() for child in children)
    state = trainer.weights(file="checkpoint.pt")["state"]
    assert state["step"] > 0  # Only a stop saves in mid-epoch.
    assert len(state["log"]) == len(trainer.log())


@linux_only
def test_a_run_whose_output_cannot_be_written_still_stops_and_saves(trainer, monkeypatch):
    from ffcv_pipeline.cli import main

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", ["ffcv-pipeline", *trainer.arguments()])
    monkeypatch.setattr("ffcv_pipeline._utils.progress._SECONDS_BETWEEN_LINES", 0)
    for name, value in trainer.fault(6).items():
        monkeypatch.setenv(name, value)
    with open("/dev/full", "w") as full, monkeypatch.context() as streams, pytest.raises(SystemExit) as exit:
        streams.setattr(sys, "stdout", full)
        streams.setattr(sys, "stderr", full)
        main()
    assert exit.value.code == 143  # And closing the file found nothing left to write.
    assert trainer.weights(file="checkpoint.pt")["state"]["epoch"] == 1
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_only_a_second_ctrl_c_interrupts_the_final_save():
    with handlers_restored():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        with pytest.raises(Stopped, match="SIGINT"), StopRequest() as stop:
            for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
                signal.raise_signal(number)
            raise Stopped(stop.signal_number)
        assert signal.getsignal(signal.SIGHUP) != signal.SIG_DFL  # While this rank waits for rank 0.
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_a_full_disk_under_the_log_and_tensorboard_costs_one_warning_each(tmp_path, monkeypatch):
    pytest.importorskip("tensorboard")
    monkeypatch.setattr("ffcv_pipeline.training.run.log.find_spec", lambda name: True)
    monkeypatch.setattr("ffcv_pipeline.training.run.log.draw_plot", lambda lines: bytes(5000))
    monkeypatch.setattr("ffcv_pipeline.training.run.log.say", lambda text: None)
    monkeypatch.setattr(sys, "stderr", errors := io.StringIO())
    log = Log(tmp_path, [], 0)
    with limited(resource.RLIMIT_FSIZE, 1000):
        for epoch in range(30):
            log.add_step(20 * epoch, 1.0, 0.1)
            log.add_line(make_line(epoch, 20 * epoch, 0, {"top_1": 0.5}))
        log.close()
    assert sorted(errors.getvalue().splitlines()) == [
        f"warning: {tmp_path / name} could not be written (File too large). The run goes on without it."
        for name in ("log", "tensorboard", "training.png")
    ]
    log.add_line(make_line(30, 600, 0, {}))  # There is room again.
    assert len((tmp_path / "log").read_text().splitlines()) == 31


@pytest.fixture(scope="module")
def large_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large_run")
    checkpoints.save_checkpoint(folder, {"model": {"weight": torch.ones(1)}})
    checkpoints.save_checkpoint(folder, {"model": {"weight": torch.ones(20_000_000)}})
    return folder


@linux_only
def test_running_out_of_memory_is_reported_as_such(large_run):
    from ffcv_pipeline.training.model.weights import read_weights

    large, before = {"weight": torch.empty(20_000_000)}, sorted(large_run.iterdir())
    for use in (
        lambda: checkpoints.load_checkpoint(large_run),
        lambda: checkpoints.save_checkpoint(large_run, large),
        lambda: read_weights(large_run / "checkpoint.pt"),
    ):
        with pytest.raises(ResourceError, match=r"checkpoint\.pt, memory ran out.*ulimit -v"), short_of_address_space():
            use()
    assert sorted(large_run.iterdir()) == before
    assert len(checkpoints.load_checkpoint(large_run)["model"]["weight"]) == 20_000_000


def test_a_checkpoint_that_cannot_be_read_for_now_is_left_alone(large_run, monkeypatch):
    class Failing(io.FileIO):
        def read(self, size=-1):
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr("pathlib.Path.open", lambda path, mode: Failing(path))
    with pytest.raises(ConfigError, match=r"checkpoint\.pt could not be loaded \(.*Input/output error\), and is left"):
        checkpoints.load_checkpoint(large_run)
    assert not (large_run / "checkpoint_damaged.pt").exists()


def test_names_stay_text_in_the_trainers_messages(trainer):
    trainer.folder = trainer.folder / "a\x1b[31m[bold]猫"
    result = trainer.run(training__epochs=1)
    assert "a\\x1b[31m[bold]猫" in result.out and "\x1b" not in result.out + result.err


@pytest.mark.parametrize("is_terminal", [True, False])
def test_names_stay_text_in_a_progress_bar(monkeypatch, is_terminal):
    screen = io.TextIOWrapper(io.BytesIO(), "ascii")
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr("ffcv_pipeline._utils.progress.time.monotonic", iter(range(0, 10**5, 100)).__next__)
    with Progress("a\x1b]0;[red]\n猫", 5) as progress:
        progress.advance(note="\x07b")
    shown = screen.buffer.getvalue()
    assert rb"a\x1b]0;[red]\n\u732b" in shown and rb"\x07b" in shown
