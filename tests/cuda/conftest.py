import pytest
import torch

from ffcv_pipeline.cuda import normalization
from ffcv_pipeline.loader.gpu import check
from tests.cuda import tensors
from tests.cuda.host import COMPILER, run_layers_on_host
from tests.cuda.host_cupy import HostCupy, use_as_cupy
from tests.cuda.machine import Machine


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    """No launcher, and no GPU's kernel checked yet."""
    for name in ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"):
        monkeypatch.delenv(name, raising=False)
    normalization.FIRST_USE.forget()
    check.FIRST_USE.forget()
    yield
    normalization.FIRST_USE.forget()
    check.FIRST_USE.forget()
    normalization._uploaded.cache_clear()


@pytest.fixture(scope="session")
def compiler():
    return COMPILER or pytest.skip("Running the kernel on the host needs a C++ compiler.")


@pytest.fixture
def machine(monkeypatch):
    """Four simulated GPUs. Without a C++ compiler they have no CuPy."""
    machine = Machine(gpus=4)
    use_as_cupy(monkeypatch, HostCupy(machine) if COMPILER else None)
    with tensors.install(machine, monkeypatch):
        yield machine


@pytest.fixture
def real_gpu():
    if not torch.cuda.is_available():
        pytest.skip("This needs a CUDA GPU.")
    return torch.device("cuda", torch.cuda.device_count() - 1)


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """The last GPU, made current. Every test for real hardware also runs on the simulated machine."""
    request.getfixturevalue("machine" if request.param == "simulated" else "real_gpu")
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    with torch.cuda.device(device):
        yield device
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture(params=["kernel", "torch"])
def method(request, gpu, monkeypatch):
    """Settles how NormalizeImage works on `gpu`. A kernel that fails its check fails the test."""
    if request.param == "torch":
        use_as_cupy(monkeypatch, None)
        with pytest.warns(UserWarning, match="pip install"):
            normalization.method_for(gpu)
    else:
        request.getfixturevalue("kernel")
    return request.param


@pytest.fixture
def cupy_gpu(request, gpu):
    """`gpu`, where kernels can be launched."""
    if "machine" in request.fixturenames:
        request.getfixturevalue("compiler")
    else:
        pytest.importorskip("cupy", reason="The kernel needs the extra cuda12 or cuda13.")
    return gpu


@pytest.fixture
def kernel(request, gpu):
    request.getfixturevalue("cupy_gpu")
    assert normalization.method_for(gpu) is not normalization.with_torch


@pytest.fixture(params=["host", pytest.param("real", marks=pytest.mark.gpu)])
def layer_device(request, monkeypatch):
    """Where the fused layers run: their own source on the CPU, or a real GPU."""
    if request.param == "host":
        return run_layers_on_host(monkeypatch)
    pytest.importorskip("cupy", reason="The kernels need the extra cuda12 or cuda13.")
    return request.getfixturevalue("real_gpu")
