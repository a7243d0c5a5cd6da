"""The commands of docs/tutorial.md, in their order."""

import csv
import re
import shlex

import torch

from tests.training import tiny
from tests.training.helpers import ROOT, cli, write_colour_folder

# A tiny pretrained model stands in for ResNet-50, which would have to be downloaded and would take minutes.
SMALLER = {
    "train": "--model.arch=tiny --model.weights=pretrained.pt --validation.resolution=32 --resolution.min_res=32 "
    "--resolution.max_res=32",
    "profile": "--model=tiny --resolution=32 --batch-size=8 --seconds=0.1",
}


def test_the_tutorial_leads_from_a_folder_to_labels_for_new_photos(trainer, tmp_path, monkeypatch):
    trainer.run(training__epochs=6)
    monkeypatch.chdir(tmp_path)
    torch.save(
        tiny.tiny(1000).state_dict() | {k: v for k, v in trainer.weights().items() if "fc" not in k}, "pretrained.pt"
    )
    write_colour_folder(tmp_path / "pets", 60, seed=2, classes=["cat", "dog", "rabbit"])
    write_colour_folder(tmp_path / "new_photos", 3, seed=3, classes=["", "", ""])
    before = sorted((tmp_path / "pets").rglob("*"))

    text, printed = (ROOT / "docs" / "tutorial.md").read_text(), []
    for line in re.findall(r"^ffcv-pipeline (.*)", text, re.MULTILINE):
        result = cli(*shlex.split(line), *SMALLER.get(line.split()[0], "").split())
        assert result.status == 0, result.err
        printed.append(result.out)

    info, _, training, held_out, _, _, profile, _, converted = printed
    assert "cat, dog" in info and "Training on 48 images, and holding out 12" in training
    assert "Finished with a best top-1 of 100.00%" in training and "--lossless" in profile
    assert "12 images: top-1 100.00%" in held_out and "12 images: top-1 100.00%" in converted
    with open("labels.csv", encoding="utf-8-sig") as file:
        labels = [(row["name"], row["prediction_name"]) for row in csv.DictReader(file)]
    assert labels == [("0.jpg", "cat"), ("1.jpg", "dog"), ("2.jpg", "rabbit")]
    listed = re.findall(r"`([\w.]+)`", " ".join(re.findall(r"^\| (`[^-].*?) \|", text, re.MULTILINE)))
    assert len(listed) == 5 and all((tmp_path / "runs" / "pets" / name).exists() for name in listed)
    assert all((tmp_path / name).exists() for name in ("grid.png", "held_out.csv", "pets.onnx"))
    assert sorted((tmp_path / "pets").rglob("*")) == before
