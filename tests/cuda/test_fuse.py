"""`fuse` on whole small ResNets, against torch in float64 and in mixed precision."""

import copy
import math
import subprocess
import sys

import pytest
import torch
from torch import nn
from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet

from ffcv_pipeline.cuda import kernels
from ffcv_pipeline.cuda.layer_check import FIRST_USE
from ffcv_pipeline.training import fuse
from tests.cuda.host import run_layers_on_host, watch_launches
from tests.cuda.host_cupy import use_as_cupy
from tests.cuda.resnets import small_resnet


def images(device):
    return torch.randn(4, 3, 27, 19, generator=torch.Generator().manual_seed(1)).bfloat16().float().to(device)


def outcome(model, device, dtype):
    """The logits, the gradient and the buffers after one pass."""
    model = copy.deepcopy(model).to(torch.promote_types(dtype, torch.float32))
    with torch.autocast(device.type, dtype, enabled=dtype.itemsize == 2):
        logits = model(images(device).to(model.fc.weight.dtype))
    (64 * nn.functional.cross_entropy(logits.double(), torch.arange(4, device=device))).backward()
    parts = [logits.detach()], [parameter.grad for parameter in model.parameters()], model.buffers()
    return [torch.cat([value.flatten().double() for value in part]) for part in parts]


def assert_as_close_as_torch(model, device, dtype):
    exact, torchs = outcome(model, device, torch.float64), outcome(model, device, dtype)
    for ours, theirs, expected in zip(outcome(fuse(model), device, dtype), torchs, exact, strict=True):
        assert (ours - expected).norm() <= 2 * (theirs - expected).norm() < 0.5 * expected.norm()


@pytest.fixture
def launched(layer_device, monkeypatch):
    assert FIRST_USE.passes(layer_device)
    return watch_launches(monkeypatch)


@pytest.mark.parametrize(
    "block, blurpool, dtype, norms",
    [
        (BasicBlock, True, torch.bfloat16, 8),
        (BasicBlock, False, torch.float16, 8),
        (Bottleneck, True, torch.float16, 12),
    ],
)
def test_a_resnet_is_as_close_to_float64_as_under_torchs_layers(layer_device, launched, block, blurpool, dtype, norms):
    assert_as_close_as_torch(small_resnet(layer_device, block, blurpool), layer_device, dtype)
    assert launched.count("norm_forward") == launched.count("norm_backward") == norms
    assert (launched.count("blur"), launched.count("pool_backward")) == (4 * blurpool, 1)


def test_the_layers_that_are_not_covered_take_torchs(layer_device, launched):
    model = small_resnet(layer_device, Bottleneck, width_per_group=32)  # The first stage has 32 channels inside.
    model.layer1[1].bn3.eval()
    model.layer2[0].bn1.momentum = None
    assert_as_close_as_torch(model, layer_device, torch.float16)
    assert launched.count("norm_forward") == 12 - 4 - 2


def test_a_nan_reaches_the_logits(layer_device, launched):
    batch = images(layer_device)
    batch[1, 0, 5, 5] = math.nan
    with torch.autocast(layer_device.type, torch.float16):
        assert fuse(small_resnet(layer_device))(batch).isnan().all() and launched


def freeze(model):
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eval()


CHANGES = {
    "evaluation": lambda model: model.eval(),
    "frozen statistics": freeze,
    "a hook": lambda model: model.layer1[0].relu.register_forward_hook(lambda module, inputs, output: 2 * output),
    "another activation": lambda model: setattr(model.layer2[0], "relu", nn.GELU()),
    "another pooling": lambda model: setattr(model, "maxpool", nn.Identity()),
    "another block": lambda model: model.layer3.append(nn.Tanh()),
    "float32": lambda model: None,
}


@pytest.mark.parametrize("name", CHANGES)
def test_what_is_not_covered_at_all_gives_torchs_very_result(layer_device, launched, name):
    model = small_resnet(layer_device)
    fused = fuse(model)
    CHANGES[name](fused)
    with torch.autocast(layer_device.type, torch.bfloat16, enabled=name != "float32"):
        assert torch.equal(fused(images(layer_device)), model(images(layer_device)))
    assert not launched


def test_torch_compile_sees_torchs_layers(layer_device, launched):
    compiled = torch.compile(fuse(small_resnet(layer_device)), backend="eager", fullgraph=True)
    with torch.autocast(layer_device.type, torch.bfloat16):
        assert compiled(images(layer_device)).isfinite().all() and not launched


def test_the_state_dict_is_the_models_own_and_the_model_is_left_alone():
    model = small_resnet("cpu")
    ours, theirs = fuse(model).state_dict(), model.state_dict()
    assert list(ours) == list(theirs) and all(ours[name].data_ptr() == theirs[name].data_ptr() for name in theirs)
    assert type(model) is ResNet and isinstance(fuse(model), ResNet)
    model.layer2[0].conv1.blur_filter.fill_(1 / 9)
    for other in (model, nn.Linear(2, 2)):
        assert fuse(other) is other


def test_without_cupy_it_warns_once(monkeypatch):
    import_cupy, device = kernels.import_cupy, run_layers_on_host(monkeypatch)
    monkeypatch.setattr(kernels, "import_cupy", import_cupy)
    use_as_cupy(monkeypatch, None)
    model = small_resnet(device)
    with pytest.warns(UserWarning, match="pip install .*cu") as caught, torch.autocast("cpu"):
        assert all(torch.equal(fuse(model)(images(device)), model(images(device))) for _ in range(2))
    assert len(caught) == 1


def test_reading_a_config_still_needs_no_torch():
    script = "import sys, ffcv_pipeline.training.config.files; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
