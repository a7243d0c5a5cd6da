import json
import socket
from functools import partial
from pathlib import Path

import lightning
import pytest
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint

from ffcv_pipeline.loader import OrderOption
from tests.integrations.lightning_runs import QUIET, Recorder, ValidatingRecorder, batches_before, checkpoints
from tests.integrations.making import bare_loop, describe, load, load_buckets
from tests.support.processes import Python

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning", "ignore::FutureWarning:lightning")


def fit(make_loader, checkpoint=None, validation=None, callbacks=None, **arguments):
    module = (Recorder if validation is None else ValidatingRecorder)(make_loader)
    trainer = lightning.Trainer(**QUIET, callbacks=callbacks, enable_checkpointing=bool(callbacks), **arguments)
    trainer.fit(module, val_dataloaders=validation, ckpt_path=checkpoint)
    return module


@pytest.mark.parametrize(
    ("arguments", "validates"),
    [
        ({"max_epochs": 3}, False),
        ({"max_epochs": 3, "reload_dataloaders_every_n_epochs": 1}, True),
        ({"max_epochs": 3, "val_check_interval": 2}, True),
        ({"max_epochs": 3, "limit_train_batches": 2}, False),
        ({"max_epochs": 3, "accumulate_grad_batches": 2}, False),
        ({"max_steps": 9}, True),
        ({"max_steps": 9, "reload_dataloaders_every_n_epochs": 1}, False),
        ({"max_steps": 6, "limit_train_batches": 2}, False),
    ],
    ids=str,
)
def test_every_checkpoint_resumes_with_the_batches_of_the_bare_loop(image_file, tmp_path, arguments, validates):
    make, validation = partial(load, image_file), load(image_file, train=False, indices=range(5)) if validates else None
    whole = fit(make, None, validation, checkpoints(tmp_path), **arguments)
    assert whole.seen == bare_loop(make(), 3, arguments.get("limit_train_batches"))
    assert whole.validated == [0, 1, 2, 3, 4] * 4 * validates  # Once as a sanity check.
    saved = [path for path in sorted(tmp_path.iterdir()) if batches_before(path) <= len(whole.seen) * 2 // 3]
    assert {"step", "epoch"} <= {path.name.split("-")[0] for path in saved}
    for path in saved:
        assert fit(make, path, validation, **arguments).seen == whole.seen[batches_before(path) :], path.name


@pytest.mark.parametrize("drop_last", [True, False])
def test_buckets_resume_from_any_checkpoint(image_file, tmp_path, drop_last):
    make = partial(
        load_buckets, image_file, batch_size=3, indices=range(10), order=OrderOption.RANDOM, drop_last=drop_last
    )
    whole = fit(make, callbacks=checkpoints(tmp_path), max_epochs=2).seen
    assert whole == bare_loop(make(), 2)
    for path in sorted(tmp_path.iterdir()):
        if batches_before(path) <= len(make()) + 1:
            assert fit(make, path, max_epochs=2).seen == whole[batches_before(path) :], path.name


@pytest.mark.parametrize("saves_after_fit", [False, True])
def test_a_run_that_max_steps_keeps_cutting_short_goes_on_where_it_stopped(image_file, tmp_path, saves_after_fit):
    make, seen, last = partial(load, image_file), [], None
    for steps in (2, 4, 6, 7, 12):
        saver = ModelCheckpoint(tmp_path / str(steps))
        module = fit(make, last, callbacks=[saver], max_steps=steps)
        seen, last = seen + module.seen, saver.best_model_path
        if saves_after_fit:
            module.trainer.save_checkpoint(last)
    assert seen == bare_loop(make(), 4)


@pytest.mark.parametrize(("run_seed", "distributed"), [(None, None), (11, None), (11, "auto")])
def test_a_loader_without_a_seed_resumes(image_file, tmp_path, monkeypatch, run_seed, distributed):
    if run_seed:
        monkeypatch.setenv("PL_GLOBAL_SEED", str(run_seed))  # What seed_everything leaves behind.
    make = partial(load, image_file, seed=None, distributed=distributed)
    whole = fit(make, callbacks=checkpoints(tmp_path), max_epochs=2).seen
    assert whole == bare_loop(load(image_file, seed=run_seed or 0), 2)
    assert fit(make, tmp_path / "epoch-step=3.ckpt", max_epochs=2).seen == whole[3:]


def test_a_cycled_loader_never_replays_a_pass_and_resumes(image_file, tmp_path):
    def make():
        return [load(image_file, indices=range(20)), load(image_file, indices=range(30, 38))]

    whole = fit(make, callbacks=checkpoints(tmp_path), max_epochs=3).seen
    passes = bare_loop(make()[1], 9)  # Each epoch of five batches starts three passes of two.
    assert [long for long, _ in whole] == bare_loop(make()[0], 3)
    assert [short for _, short in whole] == passes[:5] + passes[6:11] + passes[12:17]
    for name in ("step-step=4", "step-step=5", "epoch-step=5", "step-step=8", "step-step=10"):
        path = tmp_path / f"{name}.ckpt"
        assert fit(make, path, max_epochs=3).seen == whole[batches_before(path) :], name


@pytest.mark.filterwarnings("ignore:You requested to overfit")
def test_overfit_batches_repeats_its_batches(image_file):
    assert fit(partial(load, image_file), max_epochs=3, overfit_batches=2).seen == bare_loop(load(image_file))[:2] * 3


class Failing(Recorder):
    """Raises in one hook, when it has trained on `after` batches."""

    def __init__(self, make_loader, hook, after):
        super().__init__(make_loader)
        self.hook, self.after = hook, after

    def fail_in(self, hook):
        if (hook, len(self.seen)) == (self.hook, self.after):
            raise MemoryError

    def on_after_batch_transfer(self, batch, number):
        self.fail_in("transfer")
        return batch

    def training_step(self, batch, number):
        self.fail_in("step")
        return super().training_step(batch, number)

    def on_train_epoch_start(self):
        self.fail_in("epoch")

    def on_train_batch_end(self, *_):
        self.fail_in("end")


@pytest.mark.parametrize(
    ("hook", "arguments", "places"),
    [
        ("step", {}, range(6)),
        ("transfer", {}, (3, 4, 5)),
        ("end", {}, (3, 4)),
        ("epoch", {}, (3,)),
        ("step", {"batch_size": 2, "global_batch_size": 4}, (6, 7, 11)),
    ],
    ids=str,
)
def test_a_checkpoint_from_an_exception_resumes_at_the_failed_batch(image_file, tmp_path, hook, arguments, places):
    make = partial(load, image_file, **arguments)
    whole, settings = bare_loop(make(), 3), {"max_epochs": 3, "accumulate_grad_batches": make().micro_batches}
    for after in places:
        saver = OnExceptionCheckpoint(tmp_path, str(after))
        with pytest.raises(MemoryError):
            lightning.Trainer(**QUIET, **settings, callbacks=[saver]).fit(Failing(make, hook, after))
        assert fit(make, saver.ckpt_path, **settings).seen == whole[after:], after


def test_a_lightning_whose_loop_is_unknown_gets_a_warning(image_file):
    loader, scope = load(image_file), {"__name__": "lightning.pytorch.loops.rewritten"}
    exec("def start(loader): loader.sampler.set_epoch(2)", scope)
    with pytest.warns(UserWarning, match="cannot find the training loop"):
        scope["start"](loader)
    assert loader.next_epoch == 2


def test_tensor_parallel_ranks_get_the_same_batches_and_the_first_ranks_seed(image_file, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "GLOO_SOCKET_IFNAME": "lo"}
    command, root = ("-m", "tests.integrations.lightning_runs", image_file, tmp_path), Path(__file__).parents[2]
    places = [meeting | {"LOCAL_RANK": rank, "PL_GLOBAL_SEED": f"4{rank}"} for rank in "01"]
    with Python(*command, env=places[0], cwd=root) as first, Python(*command, env=places[1], cwd=root) as second:
        errors = [process.communicate()[1] for process in (first, second)]
        assert (first.returncode, second.returncode) == (0, 0), errors
    for rank in range(2):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == bare_loop(load(image_file, seed=40), 2)


def test_a_resolution_set_as_an_epoch_starts_holds_for_that_epoch(image_file):
    loader, sides = load(image_file), []
    callback = lightning.pytorch.callbacks.LambdaCallback(
        on_train_epoch_start=lambda trainer, _: setattr(loader, "resolution", 4 + trainer.current_epoch),
        on_train_batch_start=lambda _, __, batch, ___: sides.append(batch[0].shape[2]),
    )
    trainer = lightning.Trainer(**QUIET, callbacks=[callback], enable_checkpointing=False, max_epochs=2)
    trainer.fit(Recorder(), loader)
    assert sides == [4, 4, 4, 5, 5, 5]


@pytest.mark.slow
def test_spawned_ranks_resume_from_an_epochs_last_step(image_file, tmp_path):
    """One rank of 4 wrote the checkpoint, and two of 2 go on. Their loader was made before they existed."""
    fit(partial(load, image_file), callbacks=checkpoints(tmp_path), max_epochs=1)
    trainer = lightning.Trainer(**QUIET, strategy="ddp_spawn", devices=2, max_epochs=3, enable_checkpointing=False)
    loader = load(image_file, batch_size=2, distributed="auto")
    trainer.fit(Recorder(folder=tmp_path), loader, ckpt_path=tmp_path / "step-step=3.ckpt")
    for rank in range(2):
        expected = bare_loop(load(image_file, batch_size=2, rank=rank, world_size=2), 3)[3:]
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == expected


def test_fabric_saves_and_loads_the_position(image_file, tmp_path):
    fabric, loader, resumed = (
        lightning.Fabric(accelerator="cpu"),
        load(image_file),
        load(image_file, distributed="auto"),
    )
    batches = iter(loader)
    next(batches)
    fabric.save(tmp_path / "state.ckpt", {"loader": loader})
    fabric.load(tmp_path / "state.ckpt", {"loader": resumed})
    assert list(map(describe, resumed)) == list(map(describe, batches)) != []


def test_the_example_learns_and_resumes(run_example):
    first, _, last = run_example("train_with_lightning.py")
    assert last < first and run_example("train_with_lightning.py") == []
