"""The loader under training frameworks, and the example scripts, on one rank and on two."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.dataloader.helpers import run_ranks

EXAMPLES = Path(__file__).parents[2] / "examples" / "dataloader"
SMALL = "--resolution=32", "--workers=1"

pytestmark = pytest.mark.parametrize("ranks", [pytest.param(1, marks=pytest.mark.slow), 2])


@pytest.mark.parametrize("framework", ["lightning", "fabric", "accelerate"])
def test_a_framework_shards_and_resumes_it_as_it_does_torch(framework, ranks, root, tmp_path):
    printed = run_ranks(ranks, "-m", "tests.dataloader.frameworks", framework, root, tmp_path)
    results = [json.loads(text.splitlines()[-1]) for text in printed]
    for runs in results:
        assert len(runs["ours"]) == 12
        assert [labels for labels, _ in runs["ours"]] == [labels for labels, _ in runs["torch"]]
        for step, batches in runs.get("resumed", {}).items():
            assert batches == runs["ours"][int(step) :], step
    assert sorted(label for runs in results for labels, _ in runs["ours"][:4] for label in labels) == list(range(24))
    repeats = [total for runs in results for _, totals in runs["repeats"] for total in totals]
    assert len(set(repeats)) == len(repeats) == 12


@pytest.mark.parametrize(
    ("script", "options"),
    [
        ("imagenet.py", ("--arch=shufflenet_v2_x0_5", "--batch-size=32", "--lr=0.02")),
        ("timm_recipe.py", ("--model=test_resnet", "--batch-size=16", "--lr=0.003")),
    ],
)
def test_a_script_compiles_and_learns(script, options, ranks, small_imagenet):
    printed = run_ranks(ranks, EXAMPLES / script, small_imagenet / "imagenet", "--epochs=8", *SMALL, *options)
    first, *epochs = printed[0].splitlines()
    losses = [float(line.split()[-1]) for line in epochs]
    assert first == "compiled True" and all("samples 64 " in line for line in epochs)
    assert len(losses) == 8 and sum(losses[-3:]) < sum(losses[:3])


def test_trainer_resumes_in_mid_epoch_with_the_same_weights(ranks, small_imagenet, tmp_path):
    options = "--epochs=3", f"--batch-size={16 // ranks}", "--stages=1", "--save-steps=6", *SMALL
    command = EXAMPLES / "transformers_trainer.py", small_imagenet / "imagenet"
    assert "compiled True" in run_ranks(ranks, *command, tmp_path / "whole", *options)[0]
    run_ranks(ranks, *command, tmp_path / "resumed", *options, f"--resume={tmp_path}/whole/checkpoint-6")
    saved, whole, resumed = (
        load_file(tmp_path / name / "model.safetensors") for name in ("whole/checkpoint-6", "whole", "resumed")
    )
    assert not torch.equal(saved["classifier.1.weight"], whole["classifier.1.weight"])
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
