"""Checks that need several ranks, in processes forked from one, so that the package is imported once.

python -m tests.training.on_ranks DATA FOLDER
"""

import contextlib
import copy
import dataclasses
import io
import os
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch._dynamo  # Optimisers import it at first use.
import torch.distributed as dist

from ffcv_pipeline.cuda import layers
from ffcv_pipeline.errors import ConfigError
from ffcv_pipeline.training import loop
from ffcv_pipeline.training.config.files import load_config
from ffcv_pipeline.training.distributed import collectives
from ffcv_pipeline.training.distributed.ranks import Ranks
from ffcv_pipeline.training.distributed.stopping import Stopped
from ffcv_pipeline.training.step import reports
from ffcv_pipeline.training.step import training_step as step_module
from tests.cuda.host import COMPILER, compile_for_host, run_layers_on_host
from tests.cuda.resnets import small_resnet
from tests.training import steps
from tests.training.helpers import Trainer, assert_identical


def assert_like_a_plain_loop(ranks, optimizer, **settings):
    """The NaNs are rank 1's, and so is a model that differs. Each rank has statistics of its own."""
    model = steps.small_model()
    expected, expected_losses = steps.by_plain_loop(model, optimizer)
    model[-1].bias.data[0] += ranks.rank
    found, losses = steps.by_step(model, optimizer, ranks, **settings)
    assert all(value.isfinite().all() for value in found.values()) and found["1.num_batches_tracked"] == 12
    names = [name for name, _ in model.named_parameters()]
    steps.assert_same(([found[name] for name in names], losses), ([expected[name] for name in names], expected_losses))


def assert_fused_layers_reduce_alike(ranks):
    """Under DDP and under the one all-reduce."""
    with pytest.MonkeyPatch.context() as patch:
        model, batches, gradients = small_resnet(run_layers_on_host(patch)), steps.micro_batches(1), []
        for cuda_graph in (False, True):
            twin = copy.deepcopy(model)
            step, _ = steps.make_step(twin, ranks=ranks, precision="bfloat16", cuda_graph=cuda_graph)
            assert not step.method.why_not_fused and step(batches[ranks.rank :: 2], 2).isfinite()
            gradients.append([parameter.grad for parameter in twin.parameters()])
        steps.assert_same(*gradients)


def on_two_ranks(ranks, trainer):
    for optimizer, cuda_graph in [("sgd", False), ("adamw", False), ("sgd", True), ("adamw", True)]:
        with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
            assert_like_a_plain_loop(ranks, optimizer, cuda_graph=cuda_graph)
        # Under DDP only the loss goes this way.
        assert [len(call.args[0]) > 1 for call in all_reduce.call_args_list] == [cuda_graph] * 8

    if COMPILER:
        assert_fused_layers_reduce_alike(ranks)

    assert collectives.first_problem("rank 1's" if ranks.rank else None, ranks) == "rank 1's"
    assert collectives.first_problem(None, ranks) is None

    # A capture that really fails: there is no GPU to make it on.
    choose = step_module.choose_method
    with mock.patch.object(
        step_module, "choose_method", lambda *a: dataclasses.replace(choose(*a), why_no_graph=None, overlaps=False)
    ):
        with contextlib.redirect_stderr(io.StringIO()) as said:
            assert_like_a_plain_loop(ranks, "sgd")
        assert said.getvalue().count("could not be captured") == ranks.is_main
        with pytest.raises(ConfigError, match=r"--training\.cuda_graph=0"):
            assert_like_a_plain_loop(ranks, "sgd", cuda_graph=True)


def on_three_ranks(ranks, trainer):
    """With one all-reduce and late reports, as on GPUs, a signal to one rank stops all, and resuming is exact."""
    reports.REPORT_DELAY["cpu"] = 2

    def train(name):
        settings = {"training__batch_size": 2, "training__global_batch_size": 7, "training__epochs": 2}
        config = load_config([], trainer.arguments(**settings, training__cuda_graph=1, logging__run_name=name)[1:])
        with mock.patch.object(loop, "join_ranks", lambda: contextlib.nullcontext(ranks)):
            loop.train(config)
        dist.barrier()

    train("unbroken")
    with mock.patch.dict(os.environ, trainer.fault(3, rank=2)), pytest.raises(Stopped):
        train("run")
    assert trainer.weights(file="checkpoint.pt")["state"]["step"] == 2 + 2  # The third pass is in step 2.
    train("run")
    assert_identical(trainer.weights(), trainer.weights("unbroken"))
    assert trainer.metrics() == trainer.metrics("unbroken")


def as_rank(rank, count, check, trainer):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(count))
    meeting = (trainer.folder.parent / f"meeting-{count}").as_uri()
    dist.init_process_group("gloo", meeting, rank=rank, world_size=count)
    with mock.patch("ffcv_pipeline.training.run.log.find_spec", return_value=None):  # No plot, and no TensorBoard.
        check(Ranks(rank, count, torch.device("cpu")), trainer)
    dist.destroy_process_group()


if __name__ == "__main__":
    for kernels in layers.KERNELS.values() if COMPILER else ():  # Once, for all ranks.
        compile_for_host(kernels.source, kernels.options, None)
    for count, check in ((2, on_two_ranks), (3, on_three_ranks)):
        arguments = count, check, Trainer(*map(Path, sys.argv[1:]))
        torch.multiprocessing.start_processes(as_rank, arguments, count, start_method="fork")
        print(f"Passed on {count} ranks", flush=True)
