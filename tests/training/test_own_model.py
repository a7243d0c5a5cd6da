"""`model.arch` as a factory or as one of timm's models."""

import json
import sys

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import yaml

from ffcv_pipeline.presets import imagenet_loader
from ffcv_pipeline.profiling.rates import model_rate, prepare_model
from tests.training.helpers import assert_identical, cli
from tests.training.own_models import Awkward

OWN = "tests.training.own_models"
AWKWARD, BROKEN = f"{OWN}:Awkward", f"{OWN}:broken"


def dry(*arguments):
    result = cli("train", "--dry-run", *arguments)
    assert result.status == 0, result.err
    return yaml.safe_load(result.out)


def test_a_factory_trains_resumes_and_is_only_imported_when_named(trainer, tmp_path):
    settings = {"model__arch": AWKWARD, "model__arguments__width": 5, "model__arguments__rate": "1e-3"}
    settings |= {"training__ema_decay": 0.5}
    trainer.run(**settings, logging__run_name="unbroken")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ffcv_pipeline.training.distributed.stopping.StopRequest.signal_number", 15)
        assert trainer.attempt(**settings).status == 143
    assert "model.arguments was" in trainer.refusal(**settings | {"model__arguments__width": 6})
    assert "Resuming at epoch 0, step 1" in trainer.run(**settings).out
    assert_identical(trainer.weights(), trainer.weights("unbroken"))

    run, output = trainer.folder / "run", tmp_path / "model.onnx"
    evaluated = json.loads(cli("eval", run, trainer.val_file, "--arch", AWKWARD, "--json").out)
    assert evaluated["val_loss"] == trainer.log()[-1]["val_loss"]
    assert cli("export", run, output, "--arch", AWKWARD).status == 0
    model, images = Awkward(6, 5).eval(), torch.randn(3, 3, 40, 40)
    model.load_state_dict(trainer.weights())
    [logits] = onnxruntime.InferenceSession(output).run(None, {"images": images.numpy()})
    np.testing.assert_allclose(logits, model(images)[0].data, atol=1e-4)

    (tmp_path / "stranger.py").write_text("raise SystemExit('imported')")
    (run / "model.json").write_text((run / "model.json").read_text().replace(AWKWARD, "stranger:make"))
    eval_only = "train", "--training.eval_only=1", f"--model.weights={run / 'final_weights.pt'}"
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        for command in [("export", run, output), ("eval", run, trainer.val_file), eval_only]:
            result = cli(*command)
            assert result.status == 1 and "arch=stranger:make" in result.err
    (run / "model.json").write_text((run / "model.json").read_text().replace("stranger:", "__main__:"))
    assert "Put it in a module" in cli("export", run, output).err


@pytest.mark.parametrize("head, moved", [("none", "out"), ("module.0", "module.0")])
def test_the_head_is_what_gives_the_logits_unless_it_is_named(trainer, head, moved):
    torch.manual_seed(0)
    before = dict(Awkward(6).named_parameters())
    trainer.run(model__arch=AWKWARD, model__head=head, lr__backbone_ratio=0, training__epochs=1)
    changed = {name for name, value in before.items() if not torch.equal(value, trainer.weights()[name])}
    assert changed == {f"{moved}.weight", f"{moved}.bias"}


@pytest.mark.parametrize("name", ["lazy", "WithExtraState", "masked", "OverridesTrain"])
def test_an_unusual_model_trains_resumes_and_is_evaluated(trainer, name):
    settings = {"model__arch": f"{OWN}:{name}", "training__epochs": 2, "training__ema_decay": 0.5}
    settings |= {"training__use_blurpool": 1, "lr__backbone_ratio": 0.5}
    trainer.run(**settings, logging__run_name="unbroken")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ffcv_pipeline.training.distributed.stopping.StopRequest.signal_number", 15)
        assert trainer.attempt(**settings).status == 143
    assert "Resuming" in trainer.run(**settings).out and trainer.metrics() == trainer.metrics("unbroken")
    evaluated = cli("eval", trainer.folder / "run", trainer.val_file, "--arch", f"{OWN}:{name}", "--json")
    assert json.loads(evaluated.out)["val_loss"] == trainer.log()[-1]["val_loss"]
    trainer.run(**settings, model__weights=trainer.folder / "run" / "final_weights.pt", logging__run_name="next")
    assert trainer.log("next")[0]["val_loss"] == trainer.log()[-1]["val_loss"]


def test_freeze_bn_covers_sync_batch_norm(trainer):
    trainer.run(model__arch=f"{OWN}:synchronized", training__freeze_bn=1, training__epochs=1)
    assert not trainer.weights()["1.running_mean"].any()


def test_a_factory_in_the_working_directory_is_found(trainer, tmp_path, monkeypatch):
    (tmp_path / "nearby_net.py").write_text("from tests.training.tiny import tiny as make")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    trainer.run(model__arch="nearby_net:make", training__epochs=1)
    assert "norm.weight" in trainer.weights()


@pytest.mark.parametrize(
    "changes, expected",
    [
        ({"model.arch": "no.such.module:make"}, "could not be imported"),
        ({"model.arch": "models/net.py:make"}, "models.net:make"),
        ({"model.arch": "tests.training.own_models:absent"}, "has no function or class absent"),
        ({"model.arch": "tests.training.own_models:no_model"}, "returned a list"),
        ({"model.arch": "tests.training.own_models:ten_classes"}, "shape (1, 10)"),
        ({"model.arch": "tests.training.own_models:Viewing"}, "--training.channels_last=0"),
        ({"model.arch": f"{OWN}:masked", "model.arguments.learns": True}, "mask has values that are not finite"),
        ({"model.arch": BROKEN, "model.arguments.how": "grey"}, "must take float32 RGB images"),
        ({"model.arch": BROKEN, "model.arguments.how": "double"}, "0.weight is torch.float64"),
        ({"model.arch": BROKEN, "model.arguments.how": "meta"}, "0.weight is on the meta device"),
        ({"model.arch": BROKEN, "model.arguments.how": "unused"}, "0.spare.weight belongs to a lazy layer"),
        ({"model.arch": BROKEN, "model.arguments.how": "detached_in_training"}, "logits have no gradient"),
        ({"model.arch": BROKEN, "model.arguments.how": "unloadable"}, "cannot load its own state dict"),
        ({"model.arch": BROKEN, "model.arguments.how": "object"}, "_extra_state in its state dict holds a range"),
        ({"model.arch": AWKWARD, "model.arguments.depth": 3}, "cannot be called with depth"),
        ({"model.arch": AWKWARD, "model.pretrained": 1}, "--model.weights=FILE"),
        ({"model.arch": AWKWARD, "model.head": "outt"}, "Did you mean out?"),
        ({"model.arguments.num_classes": 3}, "Use the key model.num_classes"),
        ({"model.arguments": "width=3"}, "--model.arguments.NAME=VALUE"),
        ({"model.arguments.width": "[1"}, "cannot be read"),
        ({"model.arguments.width": 3}, "Check model.arguments"),
        ({"model.arch": "timm:resnet_18"}, "Did you mean timm:resnet18?"),
        ({"model.arch": "timm:resnet18.a1_in1"}, "Did you mean timm:resnet18.a1_in1k?"),
    ],
)
def test_bad_input_is_explained(trainer, changes, expected):
    assert expected in trainer.refusal(**changes)


def test_detached_logits_are_refused_before_the_run_begins(trainer):
    assert "logits have no gradient" in trainer.refusal(model__arch=BROKEN, model__arguments__how="detached")
    assert not (trainer.folder / "run").exists()
    trainer.run(model__arch=BROKEN, model__arguments__how="detached_in_evaluation", training__epochs=1)
    assert trainer.weights()["1.num_batches_tracked"] == trainer.log()[-1]["step"]


def test_arguments_keep_their_types_and_add_up(tmp_path):
    text = "model:\n  arguments:\n    a: 5e-5\n    b: '5e-5'\n    c: [1, 2]\n    d: avg\n    e: 1\n"
    (tmp_path / "mine.yaml").write_text(text)
    arguments = "--config-file", tmp_path / "mine.yaml", "--model.arguments.e=False", "--model.arguments={f: None}"
    (tmp_path / "again.yaml").write_text(cli("train", "--dry-run", *arguments).out)
    expected = {"a": 5e-5, "b": "5e-5", "c": [1, 2], "d": "avg", "e": False, "f": None}
    assert dry("--config-file", tmp_path / "again.yaml")["model"]["arguments"] == expected
    assert dry(*arguments, "--model.arguments=none")["model"]["arguments"] == {}


def test_timm_brings_its_preprocessing_unless_a_key_is_set():
    theirs = timm.data.resolve_data_config(timm.create_model("test_vit").pretrained_cfg)
    ours = dry("--model.arch=timm:test_vit")
    assert theirs["mean"] == (0.5,) * 3  # Not ImageNet's.
    assert [ours["data"][name] for name in ("mean", "std")] == [[255 * v for v in theirs[n]] for n in ("mean", "std")]
    assert ours["data"]["interpolation"] == theirs["interpolation"]
    assert ours["validation"]["crop_ratio"] == theirs["crop_pct"]
    assert ours["validation"]["resolution"] == ours["resolution"]["max_res"] == theirs["input_size"][-1]
    ours = dry("--model.arch=timm:test_vit", "--data.interpolation=area", "--model.arguments.img_size=32")
    assert (ours["data"]["interpolation"], ours["resolution"]["min_res"]) == ("area", 32)


def test_a_timm_model_trains_with_drop_path_and_is_exported(trainer, tmp_path):
    arguments = {"model__arguments__img_size": 32, "model__arguments__drop_path_rate": 0.2}
    trainer.run(model__arch="timm:test_vit", **arguments, training__epochs=1, lr__lr=0.01, lr__backbone_ratio=0.5)
    model = timm.create_model("test_vit", num_classes=6, img_size=32).eval()
    model.load_state_dict(trainer.weights())
    preprocessing = {"mean": 127.5, "std": 127.5, "crop_ratio": 0.95, "interpolation": "bicubic"}
    [(images, labels)] = imagenet_loader(trainer.val_file, False, 99, 32, "cpu", **preprocessing)
    loss = torch.nn.functional.cross_entropy((model(images) + model(images.flip(3))) / 2, labels)
    assert trainer.log()[0]["val_loss"] == pytest.approx(loss.item(), rel=1e-4)
    assert cli("export", trainer.folder / "run", tmp_path / "model.onnx").status == 0


def test_pretrained_takes_timms_weights(trainer):
    try:
        theirs = timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict()
    except Exception as error:
        pytest.skip(f"The Hugging Face Hub is out of reach: {error}")
    settings = {"model__arch": "timm:resnet18.a1_in1k", "model__pretrained": 1, "data__val_dataset": "none"}
    result = trainer.run(**settings, lr__backbone_ratio=0, training__epochs=1, training__batch_size=50)
    assert "have 1000 classes and this run has 6, so the head (fc) is replaced" in result.out
    assert torch.equal(trainer.weights()["layer4.1.conv2.weight"], theirs["layer4.1.conv2.weight"])


@pytest.mark.parametrize("arch", [AWKWARD, "timm:test_resnet"])
def test_the_profiler_times_them(arch):
    assert model_rate(prepare_model(arch), torch.zeros(2, 3, 32, 32), seconds=0) > 0


def test_timm_is_an_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    assert "pip install" in cli("train", "--dry-run", "--model.arch=timm:resnet18").err
