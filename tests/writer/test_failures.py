"""However writing fails, the final name keeps what it had, no worker lives on, and nothing is left for long."""

import multiprocessing
import os
import signal
import subprocess
import sys

import psutil
import pytest

from ffcv_pipeline.errors import WriteError
from ffcv_pipeline.fields import IntField
from ffcv_pipeline.reader import Reader
from tests.writer.helpers import Lazy, wait_until, write

FIELDS = {"x": IntField()}

# Writes for ever, with a worker stuck in the dataset's own code. It makes the file argv[2] once that is so.
STUCK_WRITER = """
import pathlib, sys, time
from ffcv_pipeline.fields import BytesField
from ffcv_pipeline.writer import DatasetWriter

class Stuck:
    def __len__(self):
        return 100

    def __getitem__(self, index):
        if index == 50:
            pathlib.Path(sys.argv[2]).touch()
            time.sleep(1000)
        return (bytes(1000),)

DatasetWriter(sys.argv[1], {"x": BytesField()}, num_workers=2).from_indexed_dataset(Stuck())
"""

LIMITED_WRITER = """
import resource, sys
from ffcv_pipeline.fields import BytesField
from ffcv_pipeline.writer import DatasetWriter

resource.setrlimit(resource.RLIMIT_FSIZE, (9_000_000, 9_000_000))
DatasetWriter(sys.argv[1], {"x": BytesField()}, num_workers=2).from_indexed_dataset([bytes(100_000)] * 50)
"""


@pytest.fixture
def previous(tmp_path):
    return write(tmp_path / "out" / "a.ffcv", FIELDS, [41, 42])


@pytest.fixture
def stuck_writer(tmp_path, previous):
    command = [sys.executable, "-c", STUCK_WRITER, previous, tmp_path / "stuck"]
    with subprocess.Popen(command, start_new_session=True, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: (tmp_path / "stuck").exists() or process.poll() is not None)
            yield process
        finally:
            process.kill()


def assert_untouched(path):
    assert list(Reader(path)) == [(41,), (42,)]
    assert list(path.parent.iterdir()) == [path]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda: {}["missing"], r"dataset\[137\] raised KeyError: 'missing'"),
        (lambda: next(iter(())), r"dataset\[137\] raised StopIteration"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by signal 9 .* on sample 137.*fewer workers"),
        (lambda: sys.exit(0), "exited with status 0 on sample 137"),
    ],
)
def test_a_failing_sample_is_named(previous, fail, message):
    children = set(multiprocessing.active_children())
    with pytest.raises(WriteError, match=message):
        write(previous, FIELDS, Lazy(500, lambda i: fail() if i == 137 else i), shuffle_indices=True)
    assert_untouched(previous)
    assert set(multiprocessing.active_children()) <= children


def test_the_workers_traceback_is_kept(previous):
    def my_own_function(index):
        raise OSError("no such photo")

    with pytest.raises(WriteError) as caught:
        write(previous, FIELDS, Lazy(3, my_own_function))
    assert "in my_own_function" in str(caught.value.__cause__)


def test_kill_9_ends_the_workers_and_the_next_run_clears_up(previous, stuck_writer):
    workers = psutil.Process(stuck_writer.pid).children()
    assert len(workers) == 2
    stuck_writer.kill()
    wait_until(lambda: all(map(has_ended, workers)))
    stuck_writer.wait()
    assert list(Reader(previous)) == [(41,), (42,)]
    assert len(list(previous.parent.iterdir())) == 2
    assert_untouched(write(previous, FIELDS, [41, 42]))


def test_ctrl_c(previous, stuck_writer):
    workers = psutil.Process(stuck_writer.pid).children()
    os.killpg(stuck_writer.pid, signal.SIGINT)
    assert stuck_writer.communicate()[1].count("KeyboardInterrupt") == 1
    assert all(map(has_ended, workers))
    assert_untouched(previous)


def test_a_second_writer_is_refused_and_disturbs_nothing(previous, stuck_writer):
    before = sorted(previous.parent.iterdir())
    with pytest.raises(WriteError, match="Another process is writing"):
        write(previous, FIELDS, [1])
    assert sorted(previous.parent.iterdir()) == before
    write(previous.with_name("a.ffcv.2"), FIELDS, [1])
    assert set(previous.parent.iterdir()) > set(before)


def test_running_out_of_room(previous):
    result = subprocess.run([sys.executable, "-c", LIMITED_WRITER, previous], capture_output=True, text=True)
    assert f"WriteError: Cannot write {previous}: File too large. Free some disk space" in result.stderr
    assert_untouched(previous)
