"""`ffcv_pipeline.training.train`."""

import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

from ffcv_pipeline.errors import ConfigError
from ffcv_pipeline.training import train
from tests.training import tiny
from tests.training.helpers import SETTINGS, assert_identical, cli, finish, finish_as_ranks


@pytest.fixture
def config(trainer, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    data = {"train_dataset": trainer.train_file, "val_dataset": trainer.val_file}
    return SETTINGS | {"data": data, "logging.folder": trainer.folder}


def test_a_dict_in_a_thread_and_a_path_give_the_commands_run(trainer, config):
    trainer.run(logging__run_name="command")
    lines, handler = [], signal.getsignal(signal.SIGINT)
    with ThreadPoolExecutor() as pool:
        folder, log = pool.submit(train, config, on_epoch=lines.append).result()
    assert folder == trainer.folder / "run" and log == lines == trainer.log()
    assert_identical(trainer.weights(), trainer.weights("command"))
    assert train(folder / "params.json", on_epoch=pytest.fail) == (folder, log)  # It has finished.
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_model_object_is_interrupted_continued_and_left_with_the_final_weights(trainer, config):
    config |= {"training.ema_decay": 0.5}
    trainer.run(logging__run_name="command", training__ema_decay=0.5)
    torch.manual_seed(0)
    with mock.patch.dict(os.environ, trainer.fault(6, "SIGINT")), pytest.raises(KeyboardInterrupt):
        train(config, tiny.tiny())
    with pytest.raises(ConfigError, match="is not the model that it was"):
        train(config, tiny.tiny_plain())
    model, lines = tiny.tiny(), []
    run = train(config, model, lines.append)
    assert [line["epoch"] for line in lines] == [1, 2] and len(run.log) == 3
    assert_identical(dict(model.state_dict()), trainer.weights("command"))
    assert "--arch=package.module:factory" in cli("eval", run.folder, trainer.val_file).err
    assert cli("eval", run.folder, trainer.val_file, "--arch=tests.training.tiny:tiny").status == 0
    scored = train(config | {"training.eval_only": True, "logging.run_name": "scored"}, model.requires_grad_(False))
    assert scored.log[0]["val_loss"] == run.log[-1]["val_loss"]


@pytest.mark.parametrize(
    "arguments, expected",
    [
        (("rn50_a3",), "data.train_dataset is not set"),
        (({"extends": "rn50_a3", "training": {"epoch": 1}},), "Did you mean training.epochs"),
        ((3,), "a recipe's name, a path or a dict"),
        (({}, "resnet18"), "goes in the config's model.arch"),
        (({}, None, []), "on_epoch is a list"),
    ],
)
def test_bad_input_is_explained(config, arguments, expected):
    with pytest.raises(ConfigError, match=expected):
        train(*arguments)


# As in a notebook, the class and the callback exist only in __main__, and there is no guard around the call.
SCRIPT = """
import json, os, sys, torch
sys.modules.update(matplotlib=None, tensorboard=None)
from ffcv_pipeline.training import train
from tests.training.own_models import Awkward

class Mine(Awkward):
    pass

model, lines = Mine(6), []
folder, log = train(json.loads(sys.argv[1]), model, lambda line: lines.append(line))
saved = torch.load(folder / "final_weights.pt", weights_only=True)
torch.testing.assert_close(dict(model.state_dict()), saved, rtol=0, atol=0)
assert len(log) == 2 and lines == (log if os.environ.get("RANK", "0") == "0" else [])
if "RANK" in os.environ:
    assert train(json.loads(sys.argv[1]), model).log == log
    from tests.training.helpers import cli
    scored = cli("eval", folder, *sys.argv[2:], "--json", "--predictions", folder / "two.csv")
    assert scored.status == 0 and bool(scored.out) == bool(lines), scored
    if lines:
        (folder / "two.json").write_text(scored.out)
print("Checked")
"""


@pytest.mark.parametrize("launcher", [pytest.param("train", marks=pytest.mark.slow), "external"])
def test_a_model_and_a_callback_on_two_ranks(trainer, config, tmp_path, launcher):
    config |= {"training.epochs": 2, "training.ema_decay": 0.5, "training.optimizer": "lamb", "lr.lr": 0.01}
    config |= {"training.distributed": 1, "dist.world_size": 2, "dist.port": 0}
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules.update(matplotlib=None, tensorboard=None)")
    scoring = str(trainer.val_file), "--arch=tests.training.own_models:Awkward"
    command = [sys.executable, str(tmp_path / "script.py"), json.dumps(config, default=str), *scoring]
    if launcher == "train":
        status, output = finish(command, {"PYTHONPATH": f"{tmp_path}:{os.getcwd()}"})
    else:
        status, output = finish_as_ranks(command, 2, {"PYTHONPATH": os.getcwd()})
    assert status == 0 and output.count("Checked") == (1 if launcher == "train" else 2), output
    assert "on 2 CPU ranks" in output
    if launcher == "external":  # Its ranks have also run `eval`.
        run = trainer.folder / "run"
        one = json.loads(cli("eval", run, *scoring, "--json", "--predictions", run / "one.csv").out)
        two, logged = json.loads((run / "two.json").read_text()), trainer.log()[-1]
        assert (two["top_1"], two["val_loss"], two["classes"]) == (logged["top_1"], logged["val_loss"], one["classes"])
        tables = [(run / name).read_text().splitlines() for name in ("one.csv", "two.csv")]
        assert [row.split(",")[:5] for row in tables[0]] == [row.split(",")[:5] for row in tables[1]]
