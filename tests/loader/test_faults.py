"""Errors reach the caller, and nothing hangs, leaks or is overwritten."""

import gc
import itertools
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from ffcv_pipeline import Loader
from ffcv_pipeline.errors import ConfigError, PipelineError
from ffcv_pipeline.fields.decoders import CenterCropRGBImageDecoder, IntDecoder, NDArrayDecoder
from ffcv_pipeline.transforms import NormalizeImage, RandomHorizontalFlip, Squeeze, ToDevice, ToTensor, ToTorchImage
from tests.loader.making import augmenting, samples
from tests.support.operations import Calls, ParallelInvert


def crop():
    return CenterCropRGBImageDecoder((8, 8), 1)


def start(script, *arguments):
    prelude = "from tests.loader.making import *\nfrom tests.support.operations import *\n"
    prelude += "import sys\npath = sys.argv[1]\n"
    command = [sys.executable, "-c", prelude + script, *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=pipe, stderr=pipe, text=True)


@pytest.mark.parametrize("kind", [ValueError, KeyError, OSError, AssertionError, SystemExit])
def test_a_stage_raises_on_the_third_batch(image_file, kind):
    calls = itertools.count()

    def fail_once(batch):
        if next(calls) == 2:
            raise kind("boom")
        return batch

    loader = augmenting(image_file, 8, Calls(fail_once))
    batches = iter(loader)
    assert len([next(batches), next(batches)]) == 2
    with pytest.raises(kind, match=r"(?s)boom.*stage 2 \(Calls\) of the pipeline for 'image'"):
        next(batches)
    assert loader.state_dict()["position"] == 16
    assert len(list(loader)) == 6


def test_a_stage_cannot_end_the_epoch_early(image_file):
    with pytest.raises(RuntimeError, match=r"StopIteration.*Calls"):
        list(augmenting(image_file, 8, Calls(lambda batch: next(iter(())))))


@pytest.mark.parametrize(
    ("function", "complaint"),
    [(lambda batch: None, "returned None"), (lambda batch: batch[:, :4], r"Calls declared uint8 of shape \(8, 16")],
)
def test_a_stage_that_breaks_its_word(image_file, function, complaint):
    with pytest.raises(PipelineError, match=complaint):
        list(augmenting(image_file, 8, Calls(function), RandomHorizontalFlip()))


@pytest.mark.parametrize("os_cache", [True, False])
def test_abandoned_epochs_leave_nothing(image_file, os_cache):
    loader, process = augmenting(image_file, 8, side=256, os_cache=os_cache), psutil.Process()
    gc.collect()
    gc.disable()
    try:
        for _ in range(5):
            next(iter(loader))
        threads, files, memory = threading.active_count(), process.num_fds(), process.memory_info().rss
        for _ in range(200):
            next(iter(loader))
        assert (threading.active_count(), process.num_fds()) == (threads, files)
        assert process.memory_info().rss - memory < 20e6
    finally:
        gc.enable()


def test_memory_is_bounded_by_the_batches_in_flight(image_file):
    list(augmenting(image_file))
    loader = augmenting(image_file, 64, side=320, indices=list(range(48)) * 20, batches_ahead=2, num_workers=2)
    process = psutil.Process()
    before = process.memory_info().rss
    peak = max(process.memory_info().rss for _ in range(2) for _ in loader)
    assert peak - before < (2 + 2) * 64 * 320 * 320 * 3 + 15e6


def test_every_batch_keeps_its_pixels(image_file):
    def loader():
        return augmenting(image_file, 4, ToTensor(), side=128, batches_ahead=1)

    expected = samples(loader())
    assert samples(list(loader())) == expected
    slices = [images[1:].numpy()[0] for images, _ in loader()]
    assert [image.tobytes() for image in slices] == [batch[1][1] for batch in expected]


@pytest.mark.parametrize("ending", ["", "del batches"])
def test_the_process_exits_in_mid_epoch(image_file, ending):
    script = "batches = iter(augmenting(path, 200, side=256, indices=[0] * 10**6, os_cache=False))\nnext(batches)\n"
    process = start(script + ending, image_file)
    assert process.communicate(timeout=300) == ("", "") and process.returncode == 0


@pytest.mark.parametrize(
    "stuck", ["time.sleep(3600)", "any(torch.ones(300, 300).exp().sum() < 0 for _ in range(10**9))"]
)
def test_ctrl_c_while_a_stage_is_stuck(image_file, stuck):
    script = f"import time, torch\nlist(augmenting(path, 8, Calls(lambda _: (print(flush=True), {stuck}))))"
    process = start(script, image_file)
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=60)[1] and process.returncode == -signal.SIGINT


@pytest.mark.parametrize("name", ["ffcv-worker", "ffcv-batch", "ffcv-read"])
def test_ctrl_c_while_a_thread_is_being_started(image_file, monkeypatch, name):
    loader, start_thread = augmenting(image_file), threading.Thread.start

    def interrupted(thread):
        if thread.name == name:
            raise KeyboardInterrupt
        start_thread(thread)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", interrupted)
        iter(loader)
    assert len(list(loader)) == 6


TOGETHER = """
import multiprocessing, torch
from ffcv_pipeline.reader import Reader

def inverted(loader):
    return samples((255 - images, labels) for images, labels in loader)

expected = samples(augmenting(path, 4))
first, second = augmenting(path, 4, ParallelInvert()), augmenting(path, 4, ParallelInvert())
for _ in range(3):
    first.set_epoch(0), second.set_epoch(0)
    theirs = torch.utils.data.DataLoader(Reader(path), None, num_workers=2, multiprocessing_context="fork")
    a, b, c = zip(*zip(first, second, theirs))
    assert inverted(a) == inverted(b) == expected and [label for _, label in c] == list(range(12))

def in_child():
    first.set_epoch(0)
    assert inverted(first) == expected

running = iter(second)
child = multiprocessing.get_context("fork").Process(target=in_child)
child.start(), child.join()
assert child.exitcode == 0 and len(list(running)) == 12
"""


@pytest.mark.parametrize("layer", ["workqueue", "default"])
@pytest.mark.slow  # A new interpreter for each of Numba's threading layers.
def test_parallel_operations_beside_each_other_and_forks(image_file, monkeypatch, layer):
    monkeypatch.setenv("NUMBA_THREADING_LAYER", layer)
    process = start(TOGETHER, image_file)
    errors = process.communicate(timeout=400)[1]
    assert process.returncode == 0, errors


FORK_AFTERWARDS = """
import os, numba, torch

class Jitted(ParallelInvert):
    def generate_code(self):
        return numba.njit(parallel=True)(super().generate_code())

torch.set_num_threads(1)
loader = augmenting(path, 4, globals()[sys.argv[2]]())
for _ in range(100):  # Each fork races with the end of the epoch's threads.
    list(loader)
    if not os.fork():
        os._exit(0)
    os.wait()
print(torch.get_num_threads())
"""


@pytest.mark.parametrize(("layer", "stage"), [("tbb", "ParallelInvert"), ("tbb", "Jitted"), ("omp", "ParallelInvert")])
@pytest.mark.slow  # A new interpreter for each of Numba's threading layers.
def test_a_parallel_operation_leaves_forks_and_torchs_threads_alone(image_file, monkeypatch, layer, stage):
    monkeypatch.setenv("NUMBA_THREADING_LAYER", layer)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    output, errors = start(FORK_AFTERWARDS, image_file, stage).communicate(timeout=400)
    if "No threading layer could be loaded" in errors:
        pytest.skip(f"Numba finds no {layer} library here.")
    assert (output, errors) == ("1\n", "")


def test_two_iterators_of_one_loader(image_file):
    reference, loader = augmenting(image_file), augmenting(image_file)
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert (samples(first), samples(second)) == (samples(reference), samples(reference))


@pytest.mark.parametrize("device", ["cpu", torch.device("cpu")])
def test_the_usual_pipeline_on_the_cpu(image_file, device):
    mean, std = np.array([120, 110, 100]), np.array([60, 50, 70])
    label = [IntDecoder(), ToTensor(), Squeeze(), ToDevice(device, non_blocking=True)]
    image = [crop(), ToTensor(), ToDevice(device), ToTorchImage(), NormalizeImage(mean, std, np.float16)]
    given = list(image)
    *_, (images, labels) = Loader(image_file, 47, drop_last=False, pipelines={"image": image, "label": label})
    *_, (pixels, _) = Loader(image_file, 47, drop_last=False, pipelines={"image": [crop()]})
    assert labels.tolist() == [47] and image == given
    assert images.dtype == torch.float16 and images.is_contiguous(memory_format=torch.channels_last)
    assert (images.permute(0, 2, 3, 1).numpy() == ((pixels - mean) / std).astype(np.float16)).all()


def test_too_few_samples_for_a_batch(image_file):
    with pytest.warns(UserWarning, match=r"48 samples are fewer than one batch of 64.*drop_last=False"):
        assert list(augmenting(image_file, 64)) == []
    assert list(augmenting(image_file, 64, indices=[], drop_last=False, os_cache=False)) == []


def test_a_pipeline_for_a_missing_field(image_file):
    with pytest.raises(PipelineError, match=r"'img', but the fields of .* are 'image', 'label'"):
        Loader(image_file, 4, pipelines={"img": [crop()]})


@pytest.mark.parametrize(
    ("stages", "complaint"),
    [
        ([], "differ in size"),
        ([RandomHorizontalFlip(), ToTensor()], "differ in size"),
        ([crop(), ToTensor(), RandomHorizontalFlip()], "before ToTensor"),
        ([crop(), ToTensor(), ParallelInvert()], "before ToTensor"),
        ([crop(), ToDevice("cpu"), ToTensor()], r"Put ToTensor\(\) before"),
        ([crop(), ToTorchImage()], r"Put ToTensor\(\) before"),
        ([crop(), torch.nn.Identity()], r"Put ToTensor\(\) before"),
        ([crop(), ToTensor(), ToTorchImage(), ToTorchImage()], "channels already come first"),
        ([ToTensor(), crop()], "must come first"),
        ([crop(), ToTensor], "it is the class"),
        ([crop(), abs], "neither"),
        ([IntDecoder()], "cannot decode"),
        ([NDArrayDecoder()], "cannot decode"),
    ],
)
def test_an_impossible_pipeline_shows_a_working_one(image_file, stages, complaint):
    with pytest.raises(TypeError, match=rf"(?s)pipeline for 'image'.*{complaint}.*\[RandomResizedCropRGBImageDecoder"):
        Loader(image_file, 4, pipelines={"image": stages})


@pytest.mark.parametrize(
    "arguments",
    [
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"batches_ahead": -1},
        {"num_workers": "all"},
        {"seed": "x"},
        {"order": "random"},
        {"indices": [48]},
        {"indices": [-1]},
        {"indices": [0.5]},
        {"indices": np.ones(48, bool)},
        {"weights": [1, 2]},
        {"weights": np.zeros(48)},
        {"weights": np.full(48, np.nan)},
        {"rank": 2, "world_size": 2},
        {"rank": 0},
        {"distributed": True},
        {"global_batch_size": 2, "rank": 0, "world_size": 3},
    ],
)
def test_bad_arguments(image_file, arguments):
    with pytest.raises(ConfigError, match=next(iter(arguments))):
        augmenting(image_file, **arguments)


def test_workers_are_divided_among_the_nodes_ranks(image_file, monkeypatch):
    monkeypatch.setattr("ffcv_pipeline.loader.ranks.usable_cores", lambda: 24)
    monkeypatch.setitem(os.environ, "LOCAL_WORLD_SIZE", "8")
    assert augmenting(image_file).num_workers == 3


def test_stats(image_file):
    loader = augmenting(image_file)
    for count, _ in enumerate(loader, 1):
        assert loader.stats.samples == 8 * count
    stats = loader.stats
    assert 0 < stats.data_wait < 1 and stats.images_per_second == 48 / stats.seconds
