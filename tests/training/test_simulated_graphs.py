"""What is captured as a CUDA graph, what is refused, and when graphs are released. See simulated_graph.py."""

import contextlib
import random

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.models.resnet import BasicBlock

from ffcv_pipeline import Loader
from ffcv_pipeline.errors import ConfigError, PipelineError
from ffcv_pipeline.training import loop
from ffcv_pipeline.training.config import TrainingSection
from ffcv_pipeline.training.distributed.ranks import Ranks
from ffcv_pipeline.training.step import methods
from ffcv_pipeline.training.step.average import WeightAverage
from tests.cuda.resnets import small_resnet
from tests.training import steps
from tests.training.helpers import assert_identical
from tests.training.simulated_graph import Simulation

GRAPHED = {"model__arch": "tiny_plain", "training__cuda_graph": 1, "training__epochs": 2}


@pytest.fixture
def simulation(monkeypatch):
    return Simulation(monkeypatch)


def test_replays_give_the_weights_of_a_plain_loop(simulation):
    model = steps.small_model()
    steps.assert_same(steps.by_step(model, cuda_graph=True), steps.by_plain_loop(model))
    assert simulation.captures == 2 * (1 + 2 + 3)  # At each resolution, all shapes so far whenever one is new.


class SometimesSkipped(BasicBlock):
    def forward(self, x):
        return x if self.downsample is None and random.random() < 0.5 else super().forward(x)


def patch_forward(model, monkeypatch):
    monkeypatch.setattr(BasicBlock, "forward", lambda self, x, forward=BasicBlock.forward: forward(self, x))


@pytest.mark.parametrize(
    "change, reason",
    [
        (lambda model, _: model.layer1.append(SometimesSkipped(64, 64)), "a custom SometimesSkipped"),
        (lambda model, _: nn.SyncBatchNorm.convert_sync_batchnorm(model), "a custom SyncBatchNorm"),
        (patch_forward, "a custom BasicBlock"),
        (lambda model, _: model.fc.register_forward_hook(print), "hooks"),
        (lambda model, _: model.register_forward_pre_hook(print), "hooks"),
        (lambda model, _: model.fc.weight.register_hook(print), "hooks"),
        (lambda model, _: setattr(model, "forward", model.forward), "hooks"),
    ],
)
def test_auto_captures_only_stock_modules(simulation, monkeypatch, change, reason):
    model = small_resnet("cpu")
    assert steps.make_step(model)[0].method.why_no_graph is None
    change(model, monkeypatch)
    assert f"the model has {reason}" in steps.make_step(model)[0].method.why_no_graph


class Scaled(nn.Module):
    def __init__(self, draw, generator=None):
        super().__init__()
        self.draw, self.generator = draw, generator

    def forward(self, x):
        return x * (1 + 1e-6 * self.draw(self.generator))  # Too little for the comparison with a replay to notice.


@pytest.mark.parametrize(
    "layer, name",
    [
        (Scaled(lambda _: random.random()), "Python's generator"),
        (Scaled(lambda _: np.random.rand()), "NumPy's generator"),
        (Scaled(lambda _: torch.rand(())), "torch's CPU generator"),
        (Scaled(np.random.Generator.random, np.random.default_rng(0)), "Scaled.generator"),
        (Scaled(lambda own: torch.rand((), generator=own), torch.Generator()), "Scaled.generator"),
    ],
)
def test_a_required_graph_refuses_a_pass_that_draws_on_the_cpu(simulation, layer, name):
    step, _ = steps.make_step(steps.small_model().append(layer), cuda_graph=True)
    with pytest.raises(ConfigError, match=f"draws from {name}.*--training.cuda_graph=0"):
        step(steps.micro_batches(1), 4)
    assert not simulation.captures


def test_a_spoilt_capture_names_its_first_error_and_frees_the_generator(simulation):
    model = steps.small_model()
    model.register_forward_hook(lambda module, inputs, logits: logits + 0 * logits[0, 0].item())
    step, _ = steps.make_step(model, cuda_graph=True)
    with pytest.raises(ConfigError, match="operation not permitted when stream is capturing, and then"):
        step(steps.micro_batches(1), 4)
    assert not simulation.generator_is_capturing


def wrapped_by_the_loader():
    raise PipelineError("ToDevice failed") from torch.cuda.OutOfMemoryError()


@pytest.mark.parametrize("place", ["loader", "flip", "topk", "average"])
def test_validation_releases_the_graphs_wherever_memory_runs_out(trainer, simulation, monkeypatch, place):
    trainer.run(**GRAPHED, training__ema_decay=0.5, logging__run_name="roomy")
    captures, iterate = simulation.captures, Loader.__iter__

    def crowded(function):
        def call(*arguments):
            if simulation.live:
                raise torch.cuda.OutOfMemoryError
            return function(*arguments)

        return call

    def crowded_batches(loader):
        for number, batch in enumerate(iterate(loader)):
            if number == 2 and loader.batch_size == 5 and simulation.live:
                wrapped_by_the_loader()
            yield batch

    if place == "loader":
        monkeypatch.setattr(Loader, "__iter__", crowded_batches)
    else:
        owner, name = (WeightAverage, "applied") if place == "average" else (torch.Tensor, place)
        monkeypatch.setattr(owner, name, crowded(getattr(owner, name)))
    trainer.run(**GRAPHED, training__ema_decay=0.5)
    assert (captures, simulation.captures) == (1, 1 + 2)
    assert trainer.metrics() == trainer.metrics("roomy")
    assert_identical(trainer.weights(), trainer.weights("roomy"))


@pytest.mark.parametrize("is_stopped", [False, True])
def test_graphs_are_released_before_the_process_group_ends(trainer, simulation, monkeypatch, is_stopped):
    live_at_end = []

    @contextlib.contextmanager
    def join_ranks():
        try:
            yield steps.CPU
        finally:
            live_at_end.append(len(simulation.live))

    monkeypatch.setattr(loop, "join_ranks", join_ranks)
    trainer.interrupt(1, **GRAPHED) if is_stopped else trainer.run(**GRAPHED)
    assert simulation.captures and live_at_end == [0]


def test_sync_batch_norm_is_kept_out_of_graphs_and_off_the_cpu():
    model = nn.SyncBatchNorm.convert_sync_batchnorm(steps.small_model())

    def choose(device, **settings):
        return methods.choose_method(model, TrainingSection(**settings), Ranks(0, 2, torch.device(device)))

    with pytest.raises(ConfigError, match=r"SyncBatchNorm communicates.*--training\.cuda_graph=0"):
        choose("cuda", cuda_graph=True)
    with pytest.raises(ConfigError, match="SyncBatchNorm needs GPUs"):
        choose("cpu")
    assert choose("cuda").why_no_graph and not choose("cuda", cuda_graph=True, freeze_bn=True).why_no_graph


def test_bfloat16_is_refused_on_a_gpu_that_only_emulates_it(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "_check_bf16_tensor_supported", lambda device: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: type("V100", (), {"major": 7}))
    assert torch.cuda.is_bf16_supported()
    with pytest.raises(ConfigError, match="Use float16"):
        methods.precision(TrainingSection(precision="bfloat16"), torch.device("cuda"))
