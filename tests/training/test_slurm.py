"""Slurm, by the variables that its manual gives a task and by stand-ins for its commands."""

import os
import pty
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

from ffcv_pipeline.errors import ConfigError
from ffcv_pipeline.training.config import Config
from ffcv_pipeline.training.distributed import ranks, slurm
from tests.training.helpers import ROOT, TINY_COMMAND, free_port, started


def task(number, count=2, **changes):
    values = {"JOB_ID": 41, "STEP_ID": 0, "NTASKS": count, "STEP_NUM_TASKS": count, "STEP_TASKS_PER_NODE": count}
    values |= {"PROCID": number, "LOCALID": number, "NODEID": 0, "STEP_NODELIST": "localhost", "CPUS_ON_NODE": 1}
    return {f"SLURM_{name}": str(value) for name, value in (values | changes).items()}


@pytest.fixture
def environment():
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
        yield os.environ


def test_two_tasks_are_one_run_of_two_ranks(trainer):
    settings = {"model__arch": "tiny_plain", "training__global_batch_size": 12}
    command = [*TINY_COMMAND, *trainer.arguments(**settings, logging__run_name="none")]
    port = {"MASTER_PORT": str(free_port())}
    with started(command, task(0) | port) as first, started(command, task(1) | port) as second:
        outputs = first.communicate()[0], second.communicate()[0]
    assert (first.returncode, second.returncode) == (0, 0), outputs
    assert "on 2 CPU ranks" in outputs[0] and "epoch" not in outputs[1]
    [folder] = trainer.folder.iterdir()
    trainer.run(**settings)
    torch.testing.assert_close(trainer.weights(folder.name), trainer.weights(), rtol=0, atol=1e-5)


def test_the_tasks_of_a_sweep_are_not_joined(environment):
    def meet(rank):
        config = Config.model_validate({"lr": {"lr": 0.1 + rank}})
        with pytest.raises(ConfigError, match=r"lr\.lr is 0\.1 in task 0 and 1\.1 in task 1.*env -u"):
            slurm.rendezvous(config, rank, 2)

    environment.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()))
    with ThreadPoolExecutor() as pool:
        list(pool.map(meet, range(2)))


@pytest.mark.parametrize(
    ("nodes", "first"), [("gpu[03-05,09],big1", "gpu03"), ("a1,b[1-4]", "a1"), ("r[1,2]n[07-09].ib", "r1n07.ib")]
)
def test_ranks_on_several_nodes(environment, nodes, first):
    environment.update(task(19, 20, LOCALID=1, NODEID=3, STEP_TASKS_PER_NODE="6(x3),2", STEP_NODELIST=nodes))
    slurm.become_rank()
    names = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR"
    assert [environment[name] for name in names] == ["19", "20", "1", "2", first]
    assert not slurm.is_one_of_several_tasks()  # As under torchrun.


def test_a_task_with_cores_of_its_own_uses_them_all(environment):
    environment.update(task(0, CPUS_ON_NODE=10_000))
    slurm.become_rank()
    assert "LOCAL_WORLD_SIZE" not in environment


def test_a_batch_script_or_an_interactive_shell_has_no_peers(environment, monkeypatch):
    environment.update(SLURM_NTASKS="8", SLURM_PROCID="0")
    assert not slurm.is_one_of_several_tasks()
    environment.update(task(0, 8, PTY_PORT=1, TASK_PID=1))
    terminal = pty.openpty()
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", lambda path, flags: os.dup(terminal[1]))
        assert not slurm.is_one_of_several_tasks()
        patch.setattr(os, "open", mock.Mock(side_effect=OSError("No such device or address")))
        assert slurm.is_one_of_several_tasks()  # Started by srun from that shell.
    for descriptor in terminal:
        os.close(descriptor)


@pytest.mark.parametrize(("visible", "device"), [(1, 0), (4, 3)])
def test_each_rank_takes_its_own_gpu_however_many_it_sees(environment, monkeypatch, visible, device):
    environment.update(RANK="3", WORLD_SIZE="4", LOCAL_RANK="3", LOCAL_WORLD_SIZE="4", TORCHELASTIC_RUN_ID="7")
    monkeypatch.setattr(ranks, "gpu_count", lambda: visible)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(torch.cuda, "set_device", chosen := mock.Mock())
    refusal = torch.distributed.DistBackendError("NCCL error\nLast error:\nDuplicate GPU detected : rank 3 and rank 0")
    monkeypatch.setattr(torch.distributed, "init_process_group", mock.Mock(side_effect=refusal))
    with pytest.raises(ConfigError, match="two have the same one"), ranks.join_ranks():
        pass
    chosen.assert_called_once_with(torch.device("cuda", device))


@pytest.mark.skipif(sys.platform != "linux", reason="The script is for Linux clusters")
@pytest.mark.parametrize("signalled", ["task", "script"])
@pytest.mark.parametrize("preempt_time", ["2026-01-02T03:04:05", "None"])
def test_the_script_requeues_a_preempted_job_and_no_other(tmp_path, signalled, preempt_time):
    job = f"JobId=5\n PreemptEligibleTime=2026-01-02T03:00:00 PreemptTime={preempt_time}\n Partition=gpu"
    stand_ins = {
        "srun": f'echo $$ > "{tmp_path}/task"; shift 2; exec "$@"',
        "scancel": f'kill -TERM "$(cat "{tmp_path}/task")"',
        "scontrol": f'case $2 in job) echo "{job}";; hostnames) echo 127.0.0.1;; *) echo "scontrol $*";; esac',
        "torchrun": "trap 'echo saved; exit 1' TERM; echo training; while :; do sleep 0.05; done",
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    for split in ("train", "val"):
        (tmp_path / f"{split}_500_0.5_90.ffcv").touch()
    variables = {"SLURM_JOB_ID": "5", "SLURM_JOB_NUM_NODES": "1", "SLURM_JOB_NODELIST": "n1", "SLURM_CPUS_ON_NODE": "1"}
    variables |= {name: str(tmp_path) for name in ("DATA_DIR", "RUNS_DIR", "LOCAL_DIR")}
    variables["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    with started(["bash", str(ROOT / "examples" / "slurm_train.sh")], variables) as script:
        assert script.stdout.readline() == "training\n"
        os.kill(int((tmp_path / "task").read_text()) if signalled == "task" else script.pid, signal.SIGTERM)
        output = script.communicate()[0]
    if preempt_time == "None":
        assert (output, script.returncode) == ("saved\n", 1 if signalled == "task" else 143)
    else:
        assert (output, script.returncode) == ("saved\nscontrol requeue 5\n", 0)
