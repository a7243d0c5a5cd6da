"""Loaders on a GPU. Each test runs on the simulated machine, and under `make test-gpu` on the real one."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from ffcv_pipeline.pipeline import AllocationQuery, Operation
from ffcv_pipeline.presets import imagenet_loader
from ffcv_pipeline.transforms import Convert, ModuleWrapper, NormalizeImage, ToDevice, ToTensor, ToTorchImage
from tests.cuda.helpers import BATCHES, MEAN, STD, gpus_touched, load, normalised, pixels, usual

SLOW = 50_000_000  # GPU cycles, in which the loader has time to make many of these small batches.


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format], ids=str)
def test_values(gpu, method, image_file, layout, dtype):
    stages = [ToTensor(), ToDevice(gpu), ToTorchImage(layout == torch.channels_last), NormalizeImage(MEAN, STD, dtype)]
    images, labels = zip(*load(image_file, stages, gpu), strict=True)
    assert {batch.device for batch in images + labels} == {gpu}
    assert all(batch.is_contiguous(memory_format=layout) for batch in images)
    torch.testing.assert_close(torch.stack(images).cpu(), normalised(image_file).to(dtype))
    assert torch.cat(labels).tolist() == list(range(48))


def test_only_memory_that_goes_to_the_gpu_is_pinned(gpu, image_file):
    def pinning(device):
        seen = set()
        probe = ModuleWrapper(lambda batch: seen.add(batch.is_pinned()) or batch)
        list(load(image_file, [ToTensor(), probe, ToDevice(device)], gpu))
        return seen

    assert pinning(gpu) == {True}
    assert pinning("cpu") == {False}


CPU_STAGES = {
    "own memory": lambda batch: 255 - batch,
    "offset": lambda batch: batch[1:],
    "gaps": lambda batch: batch[:, 2:-2, ::2],
    "repeats": lambda batch: batch[:1].expand(3, -1, -1, -1),
    "empty": lambda batch: batch[:0],
}


@pytest.mark.parametrize("stage", CPU_STAGES.values(), ids=CPU_STAGES)
def test_the_host_never_waits_whatever_the_cpu_hands_over(gpu, method, image_file, stage):
    loader = load(image_file, [ToTensor(), ModuleWrapper(stage), *usual(gpu)[1:]], gpu)
    torch.cuda.set_sync_debug_mode("error")
    found = [images for images, _ in loader]
    torch.cuda.set_sync_debug_mode("default")
    source = torch.stack([stage(batch) for batch in torch.from_numpy(pixels(image_file))]).numpy()
    expected = torch.from_numpy((source - MEAN) / STD).float().permute(0, 1, 4, 2, 3)
    torch.testing.assert_close(torch.stack(found).cpu(), expected)


def test_wider_types_and_a_short_last_batch(gpu, image_file):
    stages = [NormalizeImage(MEAN, STD, np.float16), ToTensor(), ToDevice(gpu), ToTorchImage(), Convert(torch.float32)]
    found = torch.cat([images for (images,) in load(image_file, stages, batch_size=7, drop_last=False)])
    torch.testing.assert_close(found.cpu().half(), normalised(image_file).flatten(0, 1).half())


@pytest.mark.parametrize("slow", ["consumer", "loader"])
def test_a_consumer_on_another_stream(gpu, method, image_file, slow):
    def delay(batch):
        torch.cuda._sleep(SLOW if slow == "loader" else 1)
        return batch

    stages = [ToTensor(), ToDevice(gpu), ModuleWrapper(delay), *usual(gpu)[2:]]
    seen = []
    with torch.cuda.stream(torch.cuda.Stream(gpu)):
        for (images,) in load(image_file, stages):
            torch.cuda._sleep(SLOW if slow == "consumer" else 1)
            seen.append(images.clone())
        found = torch.stack(seen).cpu()
    torch.testing.assert_close(found, normalised(image_file).float())


def test_modules_and_users_operations_run_on_one_side_stream(gpu, image_file):
    streams = []

    class Negate(torch.nn.Module):
        def forward(self, batch):
            streams.append(torch.cuda.current_stream())
            return -batch

    class Double(Operation):
        def declare_state_and_memory(self, state):
            return replace(state), AllocationQuery(state.shape, state.dtype, state.device)

        def generate_code(self):
            def double(batch, memory):
                streams.append(torch.cuda.current_stream())
                return memory.copy_(batch).mul_(2)

            return double

    callers = torch.cuda.current_stream()
    loader = load(image_file, [*usual(gpu), Double(), Negate()])
    for _ in range(2):
        found = torch.stack([images for (images,) in loader])
        torch.testing.assert_close(found.cpu(), -2 * normalised(image_file).float())
    (side,) = set(streams)
    assert len(streams) == 4 * BATCHES and side.device == gpu and side != callers
    assert torch.cuda.current_stream() == callers


def test_a_rank_makes_a_context_on_its_own_gpu_only_simulated(machine, image_file):
    assert gpus_touched(image_file) == {"contexts": [3], "current": 0}


@pytest.mark.gpu
def test_a_rank_makes_a_context_on_its_own_gpu_only(real_gpu, image_file):
    if real_gpu.index == 0:
        pytest.skip("This needs two GPUs.")
    script = "import json, sys; from tests.cuda.helpers import gpus_touched as f; print(json.dumps(f(sys.argv[1])))"
    output = subprocess.check_output([sys.executable, "-c", script, image_file], cwd=Path(__file__).parents[2])
    assert json.loads(output.splitlines()[-1]) == {"contexts": [real_gpu.index], "current": 0}


def test_training_in_mixed_precision(gpu, image_file, request):
    # Autocast lives in torch's C++, which takes simulated tensors for the CPU's.
    kind, dtype = ("cpu", torch.bfloat16) if "machine" in request.fixturenames else ("cuda", torch.float16)
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 4, 4), torch.nn.Flatten(), torch.nn.Linear(16 * 16, 48)).to(gpu)
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.2), torch.amp.GradScaler("cuda", init_scale=128)
    loader = imagenet_loader(image_file, False, 24, 16, gpu, dtype=dtype, num_workers=2)
    losses = []
    for _ in range(6):
        for images, labels in loader:
            with torch.autocast(kind, dtype):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            losses.append(loss.detach())
    losses = torch.stack(losses).tolist()
    assert images.dtype == dtype and sum(losses[-2:]) < 0.8 * sum(losses[:2])
