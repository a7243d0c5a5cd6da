"""Which layers a run takes, and what it says about that."""

import pytest
import torch
import torchvision
from torchvision.models._api import BUILTIN_MODELS

from ffcv_pipeline.cuda import kernels
from ffcv_pipeline.training.config import TrainingSection
from ffcv_pipeline.training.distributed.ranks import Ranks
from ffcv_pipeline.training.step import methods
from ffcv_pipeline.training.step.training_step import TrainingStep
from tests.cuda.host import run_layers_on_host, watch_launches
from tests.cuda.host_cupy import use_as_cupy
from tests.cuda.resnets import small_resnet
from tests.cuda.test_layers import FAULTS
from tests.training import steps, tiny


def choose(model=None, **settings):
    settings = TrainingSection(**{"precision": "float16"} | settings)
    return methods.choose_method(model or small_resnet("cpu"), settings, steps.CPU)


def test_a_fused_run_says_so_and_its_weights_are_an_ordinary_resnets(trainer, monkeypatch):
    def build(num_classes):
        model = small_resnet("cpu", blurpool=False)
        model.fc = torch.nn.Linear(128, num_classes)
        return model

    run_layers_on_host(monkeypatch)
    monkeypatch.setitem(BUILTIN_MODELS, "tiny", build)
    build.__module__ = "torchvision.models.tiny"
    launched = watch_launches(monkeypatch)
    result = trainer.run(training__precision="bfloat16", training__epochs=1, lr__lr_peak_epoch=0, validation__lr_tta=0)
    assert "fused layers: on\nCUDA graph: off, as there is no GPU" in result.out
    assert launched.count("pool_forward") == launched.count("pool_backward") == 2 + 4  # The check, then the steps.
    model = torchvision.models.get_model("tiny", num_classes=6)
    model.load_state_dict(trainer.weights())
    assert trainer.scores(model, flip=False)[2] == pytest.approx(trainer.log()[-1]["val_loss"], rel=0.05)


@pytest.mark.parametrize(
    "key, value",
    [("fused", 0), ("compile", 1), ("precision", "float32"), ("freeze_bn", 1), ("channels_last", 0)],
)
def test_a_key_that_rules_the_kernels_out_is_named(monkeypatch, capsys, key, value):
    run_layers_on_host(monkeypatch)
    assert f"fused layers: off, as training.{key} is {value}" in choose(**{key: value}).describe()
    assert not capsys.readouterr().err


def test_without_cupy_the_first_lines_say_how_to_get_it(monkeypatch, capsys):
    import_cupy = kernels.import_cupy
    run_layers_on_host(monkeypatch)
    monkeypatch.setattr(kernels, "import_cupy", import_cupy)
    use_as_cupy(monkeypatch, None)
    assert "pip install" in choose().describe() and not capsys.readouterr().err
    choose(fused=1)
    assert "pip install" in capsys.readouterr().err


def test_kernels_that_fail_their_check_fall_back_with_one_warning(monkeypatch, capsys, recwarn):
    model = small_resnet(run_layers_on_host(monkeypatch, FAULTS["a missing barrier"]))
    step, _ = steps.make_step(model, precision="bfloat16")
    launched = watch_launches(monkeypatch)
    assert step(steps.micro_batches(1)[:1], 1).isfinite() and not launched
    assert capsys.readouterr().err.count("gives wrong") == 1 and not recwarn


def test_on_a_gpu_auto_is_a_graph_for_resnets_only():
    def choose_on_gpu(model, **settings):
        ranks = Ranks(0, 1, torch.device("cuda", 0))
        method = methods.choose_method(model, TrainingSection(fused=0, **settings), ranks)
        assert method.overlaps == bool(method.why_no_graph)
        return method.describe().splitlines()[1]

    resnet, other = small_resnet("cpu"), tiny.tiny()
    assert choose_on_gpu(resnet) == choose_on_gpu(other, cuda_graph=1) == "CUDA graph: on"
    for line in (choose_on_gpu(other), choose_on_gpu(resnet, compile=1), choose_on_gpu(resnet, cuda_graph=0)):
        assert line.startswith("CUDA graph: off") and "training.cuda_graph" in line


def test_the_keys_take_auto_or_a_switch_and_may_change_on_resume(trainer):
    assert "should be 'auto' or 0, 1, true or false" in trainer.refusal(training__cuda_graph="always")
    trainer.interrupt(2, training__cuda_graph="auto", training__fused="false")
    assert "training.fused=1 has no effect" in trainer.run(training__cuda_graph=1, training__fused=1).err


def test_validation_takes_the_graphs_memory_if_it_must(trainer, monkeypatch):
    forward, held = tiny.Tiny.forward, [True]

    def crowded(self, images):
        if held and not self.training and len(images) > 1:
            raise torch.cuda.OutOfMemoryError
        return forward(self, images)

    monkeypatch.setattr(tiny.Tiny, "forward", crowded)
    assert "Lower validation.batch_size" in trainer.refusal()
    monkeypatch.setattr(TrainingStep, "release_memory", lambda self: bool(held) and held.pop())
    assert "Finished" in trainer.run().out
