import json
import sys

import numpy as np
import onnxruntime
import pytest
import torch

from tests.training import tiny
from tests.training.helpers import CLASSES, Trainer, cli, tiny_with, write_colours


@pytest.fixture(scope="module")
def trainer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    write_colours(folder / "train.ffcv", 50, seed=0)
    write_colours(folder / "val.ffcv", 12, seed=1)
    trainer = Trainer(folder, folder / "runs")
    trainer.run(training__epochs=12)
    return trainer


@pytest.mark.parametrize("options, file", [([], "final_weights.pt"), (["--best"], "best_weights.pt")])
def test_the_model_takes_any_batch_and_size_and_describes_itself(trainer, tmp_path, options, file):
    result = cli("export", trainer.folder / "run", tmp_path / "model.onnx", *options)
    assert (result.status, result.err) == (0, "")
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    model = tiny_with(trainer.weights(file=file)).eval()
    for shape in [(1, 3, 17, 90), (7, 3, 64, 64)]:
        images = torch.randn(shape)
        np.testing.assert_allclose(
            session.run(["logits"], {"images": images.numpy()})[0], model(images).data, atol=1e-4
        )
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["class_names"]) == CLASSES
    preprocessing = json.loads(metadata["preprocessing"])
    assert preprocessing["mean"] == pytest.approx([123.675, 116.28, 103.53])
    assert preprocessing["std"] == pytest.approx([58.395, 57.12, 57.375])
    assert (preprocessing["resolution"], preprocessing["center_crop_ratio"]) == (32, 0.875)


def test_blurpool_is_exported(trainer, tmp_path):
    trainer.run(logging__run_name="blurred", training__use_blurpool=1, training__epochs=1)
    assert cli("export", trainer.folder / "blurred", tmp_path / "model.onnx").status == 0


def test_a_model_of_one_size_is_exported_at_that_size(trainer, tmp_path, monkeypatch):
    forward = tiny.Tiny.forward

    def particular(self, images):
        assert images.shape[2:] == (32, 32)
        return forward(self, images)

    monkeypatch.setattr(tiny.Tiny, "forward", particular)
    result = cli("export", trainer.folder / "run", tmp_path / "model.onnx")
    assert result.status == 0 and "32 x 32 px" in result.err


def test_a_model_that_differs_from_torch_is_not_written(trainer, tmp_path, monkeypatch):
    run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *arguments: [run(*arguments)[0] + 0.1])
    result = cli("export", trainer.folder / "run", tmp_path / "model.onnx")
    assert result.status == 1 and "differ from torch's" in result.err
    assert not list(tmp_path.iterdir())


def test_bad_input_is_explained(trainer, tmp_path, monkeypatch):
    run, output = trainer.folder / "run", tmp_path / "model.onnx"
    assert f"such as {run}" in cli("export", trainer.folder, output).err
    assert "ends in .onnx" in cli("export", run, run / "final_weights.pt").err
    (tmp_path / "model.json").write_text((run / "model.json").read_text())
    assert "has no final_weights.pt or best_weights.pt yet" in cli("export", tmp_path, output).err
    (tmp_path / "model.json").write_text("{")
    assert "model.json is damaged" in cli("export", tmp_path, output).err
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install 'onnx>=" in cli("export", run, output).err
