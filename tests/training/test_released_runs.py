"""Run folders that releases wrote go on to the end that those gave them.

Each folder in released_runs/ was made by a release's `python -m tests.training.tiny train`, on the `colours` files:
`ema_mixup` by 0.2.0, with version 2 of the checkpoint, `model.json` and the ONNX metadata, and the others by 0.1.0.
`stopped` got SIGTERM in its sixth step, and `unbroken` has the last files of the same run without that.
"""

import shutil
from pathlib import Path

import onnx
import pytest
import torch

from tests.training.helpers import cli

RUNS = Path(__file__).with_name("released_runs")


@pytest.mark.parametrize(
    "name, channels_last, tolerance",
    [("sgd", 1, 1e-5), ("sgd", 0, 1e-5), ("adamw_float16", 0, 2e-3), ("ema_mixup", 1, 1e-5)],
)
def test_it_continues(trainer, name, channels_last, tolerance):
    shutil.copytree(RUNS / name / "stopped", trainer.folder / "run")
    shutil.copytree(RUNS / name / "unbroken", trainer.folder / "unbroken")
    places = [argument for argument in trainer.arguments() if "_dataset" in argument or "logging" in argument]
    config = trainer.folder / "run" / "params.json"
    result = cli("train", "--config-file", config, *places, f"--training.channels_last={channels_last}")
    assert result.status == 0 and "Resuming at epoch 1, step 2" in result.out, result
    torch.testing.assert_close(trainer.weights(), trainer.weights("unbroken"), rtol=0, atol=tolerance)
    assert trainer.metrics() == [pytest.approx(line, abs=tolerance) for line in trainer.metrics("unbroken")]
    before, after = (
        torch.load(run / "checkpoint.pt", weights_only=True) for run in (RUNS / name / "stopped", config.parent)
    )
    assert all(group["fused"] for group in after["optimizer"]["param_groups"])
    if name == "adamw_float16":
        assert after["scaler"] == before["scaler"] | {"_growth_tracker": before["scaler"]["_growth_tracker"] + 6}
    if name == "ema_mixup":
        assert cli("export", config.parent, trainer.folder / "model.onnx").status == 0
        then, now = (
            {entry.key: entry.value for entry in onnx.load(folder / "model.onnx").metadata_props}
            for folder in (RUNS / name / "unbroken", trainer.folder)
        )
        assert "class_names" in then and then.items() <= now.items()
