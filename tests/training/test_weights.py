"""Starting from trained weights."""

import json
import os

import pytest
import safetensors.torch
import torch
import torch.utils.serialization
import torchvision
import yaml

from ffcv_pipeline.training.config import Config
from ffcv_pipeline.training.model.card import normalisation
from ffcv_pipeline.training.model_defaults import with_model_defaults
from tests.training import tiny
from tests.training.helpers import assert_identical, cli, tiny_with, write_colours


@pytest.fixture
def trained(trainer):
    """The weights of a model that has learnt the colours."""
    trainer.run(logging__run_name="first", training__epochs=8)
    assert trainer.log("first")[-1]["top_1"] > 0.9
    return trainer.folder / "first" / "final_weights.pt"


def logged_scores(trainer):
    line = trainer.log()[0]
    assert line["epoch"] == -1
    return pytest.approx((line["top_1"], line["top_5"], line["val_loss"]), rel=1e-4)


@pytest.mark.parametrize("form", ["final_weights.pt", "checkpoint.pt", "wrapped.pth", "model.safetensors"])
def test_eval_only_validates_each_form_of_file(trainer, trained, form):
    weights, folder = trainer.weights("first"), trained.parent
    torch.save({"state_dict": {f"module.{name}": value for name, value in weights.items()}}, folder / "wrapped.pth")
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    trainer.run(training__eval_only=1, model__weights=folder / form, data__train_dataset="none")
    assert len(trainer.log()) == 1 and not list((trainer.folder / "run").glob("*.pt"))
    assert trainer.scores(tiny_with(weights)) == logged_scores(trainer)


def test_flip_averaging_can_be_turned_off(trainer, trained):
    trainer.run(training__eval_only=1, model__weights=trained, validation__lr_tta=0)
    model = tiny_with(trainer.weights("first"))
    assert trainer.scores(model, flip=False) == logged_scores(trainer) != trainer.scores(model)


def test_ffcv_weights_bring_their_blurpool(trainer, tmp_path):
    model = tiny.tiny()
    kernel = torch.tensor([[1.0, 2, 1], [2, 4, 2], [1, 2, 1]]).expand(16, 1, 3, 3) / 16
    theirs = {name.replace("conv2.", "conv2.conv."): value for name, value in model.state_dict().items()}
    theirs["conv2.blur_filter"] = kernel
    torch.save({f"module.{name}": value for name, value in theirs.items()}, tmp_path / "theirs.pt")
    trainer.interrupt(1, model__weights=tmp_path / "theirs.pt")
    (tmp_path / "theirs.pt").unlink()  # A resumed run has no more use for it.
    trainer.run(model__weights=tmp_path / "theirs.pt")
    model.conv2.register_forward_pre_hook(lambda _, inputs: torch.conv2d(inputs[0], kernel, padding=1, groups=16))
    assert trainer.scores(model) == logged_scores(trainer)

    trainer.run(logging__run_name="ours", training__use_blurpool=1, training__epochs=1)
    assert trainer.weights("ours").keys() == theirs.keys()
    assert torch.equal(trainer.weights("ours")["conv2.blur_filter"], kernel)


def test_a_head_of_another_size_is_replaced(trainer, trained):
    assert "--model.num_classes=6" in trainer.refusal(
        model__weights=trained, model__num_classes=9, training__eval_only=1
    )
    result = trainer.run(model__weights=trained, model__num_classes=9, lr__backbone_ratio=0, training__freeze_bn=1)
    assert "have 6 classes and this run has 9, so the head (fc) is replaced" in result.out
    before, after = trainer.weights("first"), trainer.weights()
    assert after["fc.weight"].shape == (9, 8)
    assert_identical(*({k: v for k, v in weights.items() if not k.startswith("fc.")} for weights in (before, after)))


def test_a_fall_in_accuracy_is_explained_once(trainer, trained):
    result = trainer.run(model__weights=trained, lr__lr=3, training__optimizer="adamw")
    assert result.err.count("Top-1 has fallen") == 1
    assert all(cause in result.err for cause in ("lr.lr is 3", "training.freeze_bn", "preprocessing"))
    assert_identical(trainer.weights(file="best_weights.pt"), trainer.weights("first"))
    assert "fallen" not in trainer.run(model__weights=trained, lr__lr=1e-5, logging__run_name="gentle").err


def test_weights_that_do_not_fit_are_refused(trainer, trained, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    torch.save({"fc.weight": Payload()}, tmp_path / "code.pt")
    torch.save([1, 2], tmp_path / "list.pt")
    (tmp_path / "short.pt").write_bytes(trained.read_bytes()[:999])
    assert "holds more than tensors" in trainer.refusal(model__weights=tmp_path / "code.pt")
    assert not (tmp_path / "executed").exists()
    assert "list.pt holds no state dict" in trainer.refusal(model__weights=tmp_path / "list.pt")
    assert "short.pt is damaged" in trainer.refusal(model__weights=tmp_path / "short.pt")
    assert "final_weights.pt" in trainer.refusal(model__weights=trained.parent)
    assert "Set model.arch" in trainer.refusal(model__weights=trained, model__arch="tiny_plain")
    assert not (trainer.folder / "run").exists()


def test_weights_that_fail_their_crc_are_refused(trainer, trained, tmp_path):
    weights, data = trainer.weights("first"), bytearray(trained.read_bytes())
    data[data.index(weights["fc.bias"].numpy().tobytes()) + 3] ^= 0x40
    trained.write_bytes(data)
    for result in (
        trainer.attempt(model__weights=trained),
        cli("eval", trained.parent, trainer.val_file),
        cli("export", trained.parent, tmp_path / "model.onnx"),
    ):
        assert result.status == 1 and "final_weights.pt is damaged: its contents do not match" in result.err
    torch.save(weights, tmp_path / "legacy.pt", _use_new_zipfile_serialization=False)
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        torch.save(weights, tmp_path / "without.pt")
    for name in ("legacy.pt", "without.pt"):
        assert cli("eval", tmp_path / name, trainer.val_file, "--arch=tiny").status == 0


def test_torchvisions_weights_bring_their_preprocessing_unless_a_key_is_set():
    for arch in torchvision.models.list_models(torchvision.models, exclude="tiny*"):
        published = torchvision.models.get_model_weights(arch)
        theirs = getattr(published, "IMAGENET1K_V1", published.DEFAULT).transforms()
        ours = with_model_defaults(Config().with_values({"model.arch": arch, "model.pretrained": True}))
        assert [ours.validation.resolution] == [ours.resolution.max_res] == theirs.crop_size
        assert ours.validation.crop_ratio == theirs.crop_size[0] / theirs.resize_size[0]
        assert ours.data.interpolation == theirs.interpolation.value
        for name, values in normalisation(ours).items():
            assert values == pytest.approx([255 * value for value in getattr(theirs, name)])
    given = {"model.arch": "efficientnet_b4", "model.pretrained": True, "validation.resolution": 64}
    assert with_model_defaults(Config().with_values(given)).validation.resolution == 64


def preprocessing(*arguments):
    shown = cli("train", "--dry-run", *arguments)
    keys = yaml.safe_load(shown.out)
    data = [keys["data"][name] for name in ("mean", "std", "interpolation")]
    return [*data, keys["validation"]["crop_ratio"], keys["validation"]["resolution"], keys["resolution"]["max_res"]]


def test_a_runs_weights_bring_their_preprocessing_and_need_not_stay_for_resuming(trainer):
    own = {"data__mean": 100, "data__std": 30, "data__interpolation": "bicubic", "validation__crop_ratio": 0.75}
    trainer.run(**own, logging__run_name="first", training__epochs=1, validation__resolution=40)
    first = trainer.folder / "first"
    side = json.loads((first / "params.json").read_text())["resolution.max_res"]
    weights = f"--model.weights={first / 'final_weights.pt'}"
    assert preprocessing(weights) == [[100] * 3, [30] * 3, "bicubic", 0.75, 40, side]
    assert preprocessing(weights, "--data.std=50")[:2] == [[100] * 3, [50] * 3]

    second = {"model__weights": first / "final_weights.pt", "training__epochs": 2}
    assert "differ from the model.json" not in trainer.interrupt(3, **second).err
    first.rename(trainer.folder / "moved")
    assert "Resuming" in trainer.run(**second).out
    assert json.loads((trainer.folder / "run/model.json").read_text())["preprocessing"]["mean"] == [100] * 3


@pytest.mark.parametrize("is_nested", [True, False])
def test_the_hubs_weights_bring_their_preprocessing(tmp_path, monkeypatch, is_nested):
    hub = pytest.importorskip("huggingface_hub")
    theirs = {
        "mean": [0.5] * 3,
        "std": [0.2] * 3,
        "interpolation": "bicubic",
        "crop_pct": 0.9,
        "input_size": [3, 96, 96],
    }
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": theirs} if is_nested else theirs))
    monkeypatch.setattr(hub, "hf_hub_download", lambda _, name: (tmp_path / name).resolve(strict=True))
    weights = "--model.weights=hf-hub:some/model"
    assert preprocessing(weights) == [[127.5] * 3, [51] * 3, "bicubic", 0.9, 96, 96]
    assert preprocessing(weights, "--validation.resolution=64")[4] == 64
    (tmp_path / "config.json").unlink()
    shown = cli("train", "--dry-run", weights)
    assert shown.status == 0 and "lack the weights' own preprocessing" in shown.err
    assert "could not be fetched" in cli("train", weights).err


def test_pretrained_takes_torchvisions_weights(trainer, tmp_path, monkeypatch):
    model = torchvision.models.squeezenet1_1()
    url, asked = torchvision.models.SqueezeNet1_1_Weights.IMAGENET1K_V1.url, []

    def download(url, path, *_, **__):
        asked.append(url)
        if len(asked) == 1:
            raise OSError("no route")
        torch.save(model.state_dict(), path)

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", download)
    settings = {
        "model__arch": "squeezenet1_1",
        "model__pretrained": 1,
        "training__eval_only": 1,
        "data__interpolation": "area",
    }
    assert "such as 'red', match no single one of the model's 1,000" in trainer.refusal(**settings)
    trainer.val_file = write_colours(tmp_path / "unnamed.ffcv", 31, seed=1, class_names=None)
    assert f"Download {url} elsewhere" in trainer.refusal(**settings)
    result = trainer.run(**settings)
    assert asked == [url, url]
    assert trainer.scores(model) == logged_scores(trainer)
    assert ("no better than chance" in result.err) == (trainer.log()[0]["top_1"] == 0)

    wnids = ["n01440764", "n02102040", "n02979186", "n03000684", "n03028079", "n03394916"]
    subset = write_colours(tmp_path / "imagenette.ffcv", 6, seed=1, class_names=wnids)
    [cached] = tmp_path.glob("hub/checkpoints/*")
    scored = cli("eval", cached, subset, "--arch=squeezenet1_1", "--model.num_classes=1000", "--json")
    assert [entry["label"] for entry in json.loads(scored.out)["classes"]] == [0, 217, 482, 491, 497, 566]

    data = bytearray(cached.read_bytes())
    data[len(data) // 2] ^= 1
    cached.write_bytes(data)
    assert "Delete it, and it will be downloaded again" in trainer.refusal(**settings, logging__run_name="again")


def test_the_finetune_recipe_starts_from_the_hub(trainer, tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    try:
        theirs = safetensors.torch.load_file(hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    except Exception as error:
        pytest.skip(f"The Hugging Face Hub is out of reach: {error}")
    small = write_colours(tmp_path / "small.ffcv", 12, seed=2)
    arguments = trainer.arguments(
        model__weights="hf-hub:timm/resnet18.a1_in1k",
        data__train_dataset=small,
        data__val_dataset=small,
        training__epochs=1,
        training__global_batch_size=12,
    )
    command = [*arguments, "--config-file", "finetune"]
    assert "is a resnet18, but model.arch is tiny" in cli(*command).err
    result = cli(*command, "--model.arch=resnet18", "--data.interpolation=area")
    assert result.status == 0 and "--data.interpolation=bicubic" in result.err
    assert [line["epoch"] for line in trainer.log()] == [-1, 0]
    assert torch.equal(trainer.weights()["bn1.running_mean"], theirs["bn1.running_mean"])
    assert json.loads((trainer.folder / "run" / "model.json").read_text())["num_classes"] == 6
