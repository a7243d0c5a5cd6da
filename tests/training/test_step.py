"""The step on its own: against a plain torch loop, and without ever reading from its device."""

import contextlib
import copy

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ffcv_pipeline.training.step import graphs, reports
from ffcv_pipeline.training.step.gradients import Accumulator
from ffcv_pipeline.training.step.learner import Learner
from ffcv_pipeline.training.step.optimizers import LossScale
from tests.cuda.host import run_layers_on_host, watch_launches
from tests.cuda.resnets import small_resnet
from tests.training import steps


@pytest.mark.parametrize(
    "optimizer, soft, clip", [("sgd", False, steps.CLIP), ("sgd", True, 0), ("adamw", True, steps.CLIP)]
)
def test_it_is_a_plain_loop_that_leaves_the_bad_steps_out(optimizer, soft, clip):
    model = steps.small_model(dropout=0.3)
    ours = steps.by_step(model, optimizer, soft=soft, clip_grad_norm=clip)
    steps.assert_same(ours, steps.by_plain_loop(model, optimizer, soft=soft, clip=clip))


def test_a_float16_overflow_restores_the_statistics_and_is_no_failure():
    model = steps.small_model()
    before, (step, _) = copy.deepcopy(model.state_dict()), steps.make_step(model, precision="float16")
    step.loss_scale.value.fill_(2.0**40)
    assert step(steps.micro_batches(1), 4).isfinite()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert step.loss_scale.value == 2.0**39


@pytest.mark.parametrize("norm", [torch.nn.SyncBatchNorm(7), torch.nn.InstanceNorm2d(7, track_running_stats=True)])
def test_a_skipped_step_restores_the_statistics_of_other_norms(norm):
    model = steps.small_model()
    model[1] = norm
    steps.assert_same(steps.by_step(model), steps.by_plain_loop(model))


def test_the_loss_scale_and_its_state_are_gradscalers():
    ours, theirs = LossScale(torch.float16, torch.device("cpu")), torch.amp.GradScaler("cpu")
    theirs.load_state_dict(theirs.state_dict() | {"_growth_tracker": 1998, "scale": 512.0})
    ours.load_state_dict(theirs.state_dict())
    weight = torch.zeros((), requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0)
    for overflows in (False, False, False, True, False):
        optimizer.zero_grad()
        theirs.scale(weight * (torch.inf if overflows else 1)).backward()
        theirs.step(optimizer)
        theirs.update()
        ours.update(torch.tensor(float(overflows)))
        assert ours.state_dict() == theirs.state_dict()


class NoValuesInPython(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        assert func.__name__ not in ("item", "tolist", "numpy", "cpu", "__array__"), f"{func.__name__} reads a value"
        return func(*args, **kwargs or {})


class NoValuesInTorch(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        reading = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        assert not reading & set(func.tags), f"{func} reads a value"
        return func(*args, **kwargs or {})


@contextlib.contextmanager
def no_reading():
    with NoValuesInPython(), NoValuesInTorch():
        yield


@pytest.mark.parametrize("read", [bool, float, torch.Tensor.tolist, torch.nonzero, lambda x: x[x > 0]])
def test_a_read_would_be_noticed(read):
    with pytest.raises(AssertionError, match="reads a value"), no_reading():
        read(torch.ones(1))


@pytest.mark.parametrize(
    "optimizer, precision, mixup",
    [("sgd", "float16", 0), ("adamw", "float32", 0.2), ("lamb", "float16", 0), ("lamb", "float32", 0.2)],
)
def test_no_step_of_a_run_reads_a_value_back(trainer, monkeypatch, optimizer, precision, mixup):
    """All is forbidden from the start of an epoch's first step until its third is queued, when the first is read."""
    monkeypatch.setitem(reports.REPORT_DELAY, "cpu", 2)
    step, read, forbidden, steps_at_reads, numbers = Learner.step, reports.Reports._read, contextlib.ExitStack(), [], []

    def watched_step(self, *arguments):
        if not numbers:
            forbidden.enter_context(no_reading())
        numbers.append(arguments[-1])
        return step(self, *arguments)

    def watched_read(self):
        forbidden.close()
        steps_at_reads.append(len(numbers))
        return read(self)

    monkeypatch.setattr(Learner, "step", watched_step)
    monkeypatch.setattr(reports.Reports, "_read", watched_read)
    with forbidden:
        trainer.run(
            training__optimizer=optimizer,
            training__precision=precision,
            training__clip_grad_norm=1,
            training__batch_size=5,
            training__global_batch_size=8,
            training__epochs=1,
            augmentation__mixup_alpha=mixup,
            **{"training__loss": "bce", "training__bce_threshold": 0.2, "training__ema_decay": 0.5}
            if optimizer == "lamb"
            else {},
        )
    assert steps_at_reads == [3, 4, 5, 6, 6, 6]


def test_fused_layers_read_no_value_back_and_learn_as_torchs_do(monkeypatch):
    model = small_resnet(run_layers_on_host(monkeypatch))
    batches, launched, changes = steps.micro_batches(1)[:2], watch_launches(monkeypatch), []
    for settings in ({"precision": "float32"}, {"precision": "bfloat16"}):
        twin = copy.deepcopy(model)
        step, _ = steps.make_step(twin, **settings)
        launched.clear()
        with no_reading():
            step(batches, 2)
        changes.append(
            torch.cat([(a - b).flatten() for a, b in zip(twin.parameters(), model.parameters(), strict=True)])
        )
    assert launched.count("norm_backward") == 2 * 8
    assert (changes[1] - changes[0]).norm() < 0.2 * changes[0].norm()


def test_a_trial_pass_leaves_no_trace_and_a_wrong_one_is_noticed():
    """The comparison that follows each capture, here of plain passes that are right and wrong."""
    model, (first, second, _, bad) = steps.small_model(dropout=0.3), steps.micro_batches(0)
    accumulator = Accumulator(model, steps.CRITERION, torch.float16, torch.tensor(2.0**40), 1 / 16)
    accumulator.sums.fill_(3)

    def everything():
        return copy.deepcopy([accumulator.sums, accumulator.scale, model.state_dict(), torch.get_rng_state()])

    def effect(batch, then=lambda: None):
        return graphs.effect(accumulator, lambda: (accumulator(*batch), then()))

    before, plain = everything(), effect(first)
    assert plain["gradient"].isfinite().all() and plain["gradient"].any()
    graphs.check_replay(effect(first), plain, effect(first))
    graphs.check_replay(effect(bad), effect(bad), effect(bad))
    for name, wrong in [
        ("loss", effect(bad)),
        ("loss|gradient", effect(second)),
        ("gradient", effect(first, model[-1].weight.grad.zero_)),
        ("statistics", effect(first, model[1].reset_running_stats)),
    ]:
        with pytest.raises(ArithmeticError, match=name):
            graphs.check_replay(wrong, plain, plain)
    torch.testing.assert_close(everything(), before, rtol=0, atol=0)
