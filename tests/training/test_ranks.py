"""Several ranks, as real processes on loopback."""

import os
import re
import signal
import socket
import sys

import psutil
import pytest
import torch

from tests.training.helpers import (
    ROOT,
    TINY_COMMAND,
    assert_identical,
    finish,
    free_port,
    read_until,
    started,
    tiny_with,
    torchrun,
)

TINY = ["-m", "tests.training.tiny"]
SELF_LAUNCHED = {"training__distributed": 1, "dist__world_size": 2}


@pytest.mark.slow
def test_a_killed_rank_is_restarted_and_the_run_ends_exactly_as_an_unbroken_one(trainer):
    # Thirteen images on three ranks: shares of 5, 4 and 4, each in two micro-batches.
    settings = {"training__batch_size": 3, "training__global_batch_size": 13, "training__checkpoint_every": 1}
    launcher = ["--nproc-per-node=3", "--max-restarts=1", *TINY]
    status, output = finish([*torchrun(free_port(), *launcher), *trainer.arguments(**settings)])
    assert status == 0 and output.count("epoch 0:") == 1 and "Warning" not in output, output

    arguments = trainer.arguments(**settings, logging__run_name="none")
    status, output = finish([*torchrun(free_port(), *launcher), *arguments], trainer.fault(10, "SIGKILL", rank=1))
    assert status == 0 and "Resuming at epoch 1, step 1" in output, output
    assert_identical(trainer.weights("job-7"), trainer.weights())
    assert trainer.metrics("job-7") == trainer.metrics()

    last = trainer.log()[-1]  # Each of the 31 images counts once, by the weights that were saved.
    expected = trainer.scores(tiny_with(trainer.weights()))
    assert (last["top_1"], last["top_5"], last["val_loss"]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_two_nodes_going_to_one_train_on_each_sample_once(trainer):
    settings = {"model__arch": "tiny_plain", "training__checkpoint_every": 1}
    port, launcher = free_port(), ["--nnodes=1:2", "--max-restarts=2", *TINY]
    arguments = trainer.arguments(**settings, training__batch_size=4)  # The step keeps the size that it began with.
    second = torchrun(port, "--nproc-per-node=2", *launcher, is_host=False)
    with (
        started([*torchrun(port, *launcher), *arguments]) as host,
        started([*second, *arguments], trainer.fault(7, "NODE", rank="*")) as guest,
    ):
        output = host.communicate()[0] + guest.communicate()[0]
    assert host.returncode == 0, output
    assert "on 3 CPU ranks" in output and "on 1 CPU rank," in output and "Resuming at epoch 1, step 2" in output
    trainer.run(**settings, logging__run_name="alone")
    torch.testing.assert_close(trainer.weights(), trainer.weights("alone"), rtol=0, atol=1e-5)
    assert [line["epoch"] for line in trainer.log()] == [0, 1, 2]


def test_the_trainer_starts_its_ranks_and_sigterm_to_one_stops_all_at_one_step(trainer):
    settings = SELF_LAUNCHED | {"training__epochs": 1000, "training__global_batch_size": 12}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        arguments = trainer.arguments(**settings, dist__address="127.0.0.1", dist__port=taken.getsockname()[1])
        with started([*TINY_COMMAND, *arguments]) as launcher:
            output = read_until(launcher, "epoch 0:")
            ranks = sorted(psutil.Process(launcher.pid).children(), key=lambda rank: (rank.create_time(), rank.pid))
            ranks[1].send_signal(signal.SIGTERM)
            output += launcher.stdout.read()
            assert launcher.wait() == 143, output
    assert not ranks[0].is_running() and not ranks[1].is_running()
    assert output.count("on 2 CPU ranks") == 1 and "Traceback" not in output, output
    [(epoch, step)] = re.findall(r"Stopped by SIGTERM at epoch (\d+), step (\d+)", output)
    state = trainer.weights(file="checkpoint.pt")["state"]
    assert (state["epoch"], state["step"]) == (int(epoch), int(step))


def test_an_error_in_the_ranks_is_printed_once_without_a_traceback(trainer):
    status, output = finish(
        [*TINY_COMMAND, *trainer.arguments(**SELF_LAUNCHED, dist__port=0, model__weights="absent.pt")]
    )
    assert (status, output) == (1, "error: There is no file of weights at absent.pt. Check the path.\n")


def test_more_ranks_than_gpus_are_refused(trainer, monkeypatch):
    monkeypatch.setattr("ffcv_pipeline.training.distributed.ranks.gpu_count", lambda: 1)
    assert "2 ranks on this machine need a GPU each, but it has 1" in trainer.refusal(**SELF_LAUNCHED)


def test_a_job_that_may_restart_needs_a_name(trainer, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_MAX_RESTARTS", "3")
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    assert "Pass --logging.run_name" in trainer.refusal(logging__run_name="none")


@pytest.mark.skipif(sys.platform != "linux", reason="The script is for Linux clusters")
@pytest.mark.slow
def test_the_slurm_script_stages_saves_requeues_and_resumes(trainer, tmp_path):
    stand_ins = {
        "srun": f'echo $$ > "{tmp_path}/task"; shift 2; exec "$@"',
        "scancel": f'kill -TERM "$(cat "{tmp_path}/task")"',
        "scontrol": 'if [ "$1" = show ]; then echo 127.0.0.1; else echo "scontrol $*"; fi',
        "torchrun": 'set -- "${@/#ffcv_pipeline/tests.training.tiny}"; '
        f'exec "{sys.executable}" -m tests.training.forking torch.distributed.run "$@"',
    }
    (tmp_path / "bin").mkdir()
    for name, body in stand_ins.items():
        (tmp_path / "bin" / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    for file in (trainer.train_file, trainer.val_file):
        (tmp_path / f"{file.stem}_500_0.5_90.ffcv").symlink_to(file)
    environment = {
        **{"SLURM_JOB_ID": "5", "SLURM_JOB_NUM_NODES": "1", "SLURM_JOB_NODELIST": "n1", "SLURM_CPUS_ON_NODE": "1"},
        **{"DATA_DIR": str(tmp_path), "RUNS_DIR": str(trainer.folder), "LOCAL_DIR": str(tmp_path / "local disk")},
        "TORCHRUN_OPTIONS": "--nproc-per-node=1 --local-addr=127.0.0.1 --rdzv-conf=is_host=1",
        "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
    }
    arguments = trainer.arguments(training__global_batch_size=12, training__epochs=100_000)[1:]
    arguments = [argument for argument in arguments if not re.search("_dataset|logging", argument)]
    outputs, staged = [], []
    for cue in ("epoch 0:", "top-1"):
        command = ["bash", str(ROOT / "examples" / "slurm_train.sh"), *arguments]
        with started(command, environment | {"PORT": str(free_port())}) as job:
            output = read_until(job, cue)
            job.send_signal(signal.SIGUSR1)
            outputs.append(output + job.stdout.read())
        staged.append((tmp_path / "local disk" / "train_500_0.5_90.ffcv").stat().st_ctime_ns)
    place = re.search(r"Stopped by SIGTERM (at epoch \d+, step \d+)", outputs[0])
    assert place and outputs[0].endswith("scontrol requeue 5\n"), outputs[0]
    assert f"Resuming {place[1]}\n" in outputs[1]
    assert staged[0] == staged[1]
    assert "local disk" in (trainer.folder / "rn50_16_epochs-5" / "params.json").read_text()


def test_the_step_on_two_ranks_and_late_reports_on_three(trainer):
    folders = trainer.train_file.parent, trainer.folder
    status, output = finish([sys.executable, "-m", "tests.training.on_ranks", *map(str, folders)])
    assert status == 0 and "Passed on 2 ranks" in output and "Passed on 3 ranks" in output, output
