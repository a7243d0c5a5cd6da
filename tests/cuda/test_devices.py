"""Which device a loader takes, and what happens where there is none."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from ffcv_pipeline.errors import ConfigError
from ffcv_pipeline.presets import imagenet_loader
from ffcv_pipeline.transforms import ToDevice, ToTensor
from tests.cuda.helpers import load, normalised, usual

CPU_ONLY = """
import sys, torch

calls = []
for name in ("_lazy_init", "is_available", "device_count"):  # Even these can load the driver, which spoils a fork.
    setattr(torch.cuda, name, lambda name=name: calls.append(name))

import ffcv_pipeline, ffcv_pipeline.cuda, ffcv_pipeline.transforms
from ffcv_pipeline.presets import imagenet_loader

for dtype in (torch.float32, torch.bfloat16):
    assert len(list(imagenet_loader(sys.argv[1], False, 24, 16, "cpu", dtype=dtype, num_workers=1))) == 2
assert not calls, calls
assert not torch.cuda.is_initialized() and "cupy" not in sys.modules
"""


def test_importing_and_loading_to_the_cpu_start_no_cuda(image_file):
    subprocess.run([sys.executable, "-c", CPU_ONLY, image_file], check=True)


def device_of(path, **arguments):
    images, labels = next(iter(imagenet_loader(path, False, 4, 16, num_workers=1, **arguments)))
    assert images.device == labels.device
    return str(images.device)


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.mark.parametrize("device", ["cuda", "cuda:1", 0, torch.device("cuda")], ids=repr)
def test_asking_for_cuda_where_there_is_none_fails_at_construction(no_gpu, image_file, device):
    with pytest.raises(ConfigError, match=r'finds no CUDA GPU\. Use "cpu", or check'):
        ToDevice(device)
    with pytest.raises(ConfigError, match="finds no CUDA GPU"):
        imagenet_loader(image_file, device=device)


def test_the_default_is_then_the_cpu(no_gpu, image_file, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert device_of(image_file) == "cpu"


@pytest.mark.parametrize("device", ["gpu", -1, None, 1.5])
def test_what_is_not_a_device_is_refused(device):
    with pytest.raises(ConfigError, match=r"is not a device\. Give"):
        ToDevice(device)


def test_so_is_a_gpu_that_does_not_exist(machine):
    with pytest.raises(ConfigError, match=r'"cuda:4" was asked for, but torch finds no GPU beyond "cuda:3"'):
        ToDevice(4)


@pytest.mark.parametrize(
    ("environment", "visible", "chosen", "expected"),
    [
        pytest.param({}, 4, None, 0, id="alone"),
        pytest.param({"LOCAL_RANK": "2"}, 4, None, 2, id="torchrun"),
        pytest.param({"LOCAL_RANK": "-1"}, 4, None, 0, id="marked as not distributed"),
        pytest.param({"LOCAL_RANK": "2", "SLURM_LOCALID": "0"}, 4, None, 2, id="torchrun under srun"),
        pytest.param({"SLURM_LOCALID": "3"}, 4, None, 3, id="srun"),
        pytest.param({"OMPI_COMM_WORLD_LOCAL_RANK": "1", "SLURM_LOCALID": "0"}, 4, None, 1, id="mpirun"),
        pytest.param({"SLURM_LOCALID": "3"}, 1, None, 0, id="srun with one visible"),
        pytest.param({"LOCAL_RANK": "3"}, 1, None, 0, id="one visible"),
        pytest.param({}, 4, 3, 3, id="set_device"),
        pytest.param({"LOCAL_RANK": "1"}, 4, 3, 3, id="set_device under torchrun"),
    ],
)
def test_the_default_is_the_ranks_gpu(machine, image_file, monkeypatch, environment, visible, chosen, expected):
    machine.gpus = visible
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    if chosen is not None:
        torch.cuda.set_device(chosen)
    assert device_of(image_file) == f"cuda:{expected}"
    assert machine.contexts == {expected}
    assert torch.cuda.current_device() == (chosen or 0)


@pytest.mark.parametrize("device", ["cuda", "cuda:2", 2, np.int64(2), torch.device("cuda", 2)], ids=repr)
def test_every_spelling_of_the_callers_gpu(machine, image_file, device):
    torch.cuda.set_device(2)
    (images,) = next(iter(load(image_file, [ToTensor(), ToDevice(device)])))
    assert images.device == torch.device("cuda", 2) and machine.contexts == {2}


def test_constructing_a_loader_makes_no_context(machine, image_file):
    imagenet_loader(image_file, batch_size=4, device="cuda:1")
    assert not machine.contexts


@pytest.mark.parametrize("device", ["cpu", "cuda:1"])
def test_bfloat16_works_once_numpy_has_been_taught_it(machine, image_file, device):
    ml_dtypes = pytest.importorskip("ml_dtypes", reason="CuPy and ONNX import this where it is installed.")
    for dtype in (torch.bfloat16, ml_dtypes.bfloat16):
        found = torch.stack([images.cpu() for (images,) in load(image_file, usual(device, dtype))])
        torch.testing.assert_close(found, normalised(image_file).bfloat16())
