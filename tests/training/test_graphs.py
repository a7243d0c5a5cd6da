"""CUDA graphs, which only a real GPU can test."""

import copy

import pytest
import torch

from ffcv_pipeline.errors import ConfigError
from ffcv_pipeline.training.distributed.ranks import Ranks
from ffcv_pipeline.training.step import graphs, methods
from ffcv_pipeline.training.step.reports import Reports
from tests.cuda.resnets import small_resnet
from tests.training import steps

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]
GPU = Ranks(0, 1, torch.device("cuda", 0))


@pytest.fixture(autouse=True)
def repeatable():
    with torch.cuda.device(GPU.device), torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield
        torch.cuda.set_sync_debug_mode("default")


def take(step, number):
    return step(steps.micro_batches(number, device=GPU.device), 4)


@pytest.mark.parametrize("optimizer, soft", [("sgd", False), ("adamw", True)])
def test_with_and_without_a_graph_the_weights_are_equal(optimizer, soft):
    model = steps.small_model(dropout=0.3)
    steps.assert_same(*(steps.by_step(model, optimizer, GPU, soft=soft, cuda_graph=on) for on in (True, False)))


def test_a_graph_gives_the_weights_of_a_plain_loop():
    model = steps.small_model()
    steps.assert_same(steps.by_step(model, "sgd", GPU, cuda_graph=True), steps.by_plain_loop(model))


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_graph_does_not_change_the_weights_of_a_fused_resnet(precision):
    pytest.importorskip("cupy", reason="The kernels need the extra cuda12 or cuda13.")
    model = small_resnet("cpu")
    assert steps.make_step(small_resnet(GPU.device), ranks=GPU, precision=precision)[0].method.why_not_fused is None
    graphed, plain = (steps.by_step(model, "sgd", GPU, precision=precision, cuda_graph=on) for on in (True, False))
    torch.testing.assert_close(graphed, plain, rtol=1e-3, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize("cuda_graph", [True, False])
def test_the_host_does_not_wait(cuda_graph):
    step, _ = steps.make_step(small_resnet(GPU.device), ranks=GPU, precision="float16", cuda_graph=cuda_graph)
    batches, reports = steps.micro_batches(1, device=GPU.device), Reports(GPU)
    step(batches, 4)
    torch.cuda.set_sync_debug_mode("error")
    for number in range(2):
        assert not reports.add(number, 0.1, step(reports.take(iter(batches), 4, is_timed=True), 4), 15)
    torch.cuda.set_sync_debug_mode("default")
    assert [(report.loss > 0, report.signal_number) for report in reports.flush()[0]] == [(True, 15)] * 2


def test_the_last_resolutions_memory_is_released():
    step, _ = steps.make_step(small_resnet(GPU.device), ranks=GPU, precision="float16", cuda_graph=True)
    reserved = []
    for side in (32, 256, 32):
        labels = torch.zeros(64, dtype=torch.int64, device=GPU.device)
        step([(torch.randn(64, 3, side, side, device=GPU.device), labels)], 1)
        torch.cuda.empty_cache()
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[2] - reserved[0] < (reserved[1] - reserved[0]) / 4


def test_a_replay_that_disagrees_falls_back_with_one_warning(monkeypatch, capsys):
    model, capture = small_resnet("cpu"), graphs._capture
    plain = steps.by_step(model, "sgd", GPU, cuda_graph=False)
    monkeypatch.setattr(graphs, "_capture", lambda run, *rest: capture(lambda: (run(), run()), *rest))
    steps.assert_same(steps.by_step(model, "sgd", GPU), plain)
    assert capsys.readouterr().err.count("could not be captured") == 1


def test_a_model_that_cannot_be_captured_names_the_key(capsys, monkeypatch):
    model = small_resnet(GPU.device)
    model.fc.register_forward_hook(lambda module, inputs, logits: logits + 0 * logits[0, 0].item())
    with pytest.raises(ConfigError, match=r"--training\.cuda_graph=0"):
        take(steps.make_step(model, ranks=GPU, cuda_graph=True)[0], 1)
    monkeypatch.setattr(methods, "first_custom_part", lambda model: None)  # Or `auto` would not try it.
    step, _ = steps.make_step(model, ranks=GPU)
    assert take(step, 1).isfinite() and "could not be captured" in capsys.readouterr().err
    assert torch.rand(1, device=GPU.device) < 1  # The generator is not left marked as capturing.
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


def test_released_graphs_are_captured_again():
    model, weights = small_resnet("cpu"), []
    for releases in (True, False):
        twin = copy.deepcopy(model).to(GPU.device)
        step, _ = steps.make_step(twin, ranks=GPU, cuda_graph=True)
        take(step, 1)
        assert not releases or step.release_memory()
        step.begin_epoch()
        take(step, 2)
        weights.append(twin.state_dict())
    steps.assert_same(*weights)
