"""Training on, and evaluating, images that are loaded where they lie."""

import csv
import dataclasses
import importlib
import inspect
import json
import shutil
import tarfile
from pathlib import Path

import pytest
from PIL import Image

from ffcv_pipeline.reader import Reader
from ffcv_pipeline.sources.options import Options
from tests.training.helpers import CLASSES, assert_identical, cli, write_colour_folder

HELD_OUT = {"data__val_dataset": "none", "data__val_fraction": 0.2}


@pytest.fixture
def pets(tmp_path, trainer, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trainer.train_file = write_colour_folder(tmp_path / "pets", 60, seed=0, suffix="png")
    return trainer.train_file


def rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def predictions(*arguments):
    result = cli("eval", "runs/run", *arguments, "--predictions=out.csv")
    assert result.status == 0, result.err
    return {row["name"]: (row["label_name"], row["prediction_name"]) for row in rows("out.csv")}


def test_a_folder_and_its_converted_file_hold_out_the_same_images_and_give_the_same_run(trainer, pets):
    assert cli("write", pets, "pets.ffcv", "--no-shuffle", "--compress-probability=0", "--workers=1").status == 0
    trainer.interrupt(6, **HELD_OUT)
    assert "Training on 48 images, and holding out 12" in trainer.run(**HELD_OUT).out
    trainer.run(**HELD_OUT, data__train_dataset="pets.ffcv", logging__run_name="file")
    assert_identical(trainer.weights(), trainer.weights("file"))
    assert trainer.metrics() == trainer.metrics("file")

    held_out = predictions(pets, "--val-fraction=0.2")
    assert list(held_out) == Reader(pets, split="val", val_fraction=0.2).names
    assert all(name.startswith(f"{label}/") for name, (label, _) in held_out.items())
    assert cli("write", pets, "shuffled.ffcv", "--compress-probability=0", "--workers=1").status == 0
    assert predictions("shuffled.ffcv", "--val-fraction=0.2") == held_out
    scored = cli("eval", "runs/run", pets, "--val-fraction=0.2", "--json")
    assert json.loads(scored.out)["val_loss"] == trainer.log()[-1]["val_loss"] and "trained on" not in scored.err
    assert "pass --val-fraction=0.2" in cli("eval", "runs/run", pets).err


def test_a_source_with_splits_gives_each_key_its_own(trainer, pets, tmp_path):
    for split, count in (("train", 24), ("val", 12), ("test", 6)):
        write_colour_folder(tmp_path / "all" / split, count, seed=count)
    both = {"data__train_dataset": "all", "data__val_dataset": "all", "training__epochs": 1}
    assert "steps an epoch: 2," in trainer.run(**both).out
    assert [len(predictions("all", *split)) for split in ((), ("--split=test",))] == [12, 6]
    trainer.run(**both, data__val_split="test", logging__run_name="test")
    scored = json.loads(cli("eval", "runs/test", "all/test", "--json").out)
    assert scored["val_loss"] == trainer.log("test")[0]["val_loss"]


def test_tars_and_tables_are_trained_on(trainer, pets):
    files = sorted(pets.glob("*/*"))
    with tarfile.open("shard-0.tar", "w") as archive:
        for file in files:
            Path("label").write_text(str(sorted(CLASSES).index(file.parent.name)))
            archive.add(file, file.name)
            archive.add("label", f"{file.stem}.cls")
    lines = [f"{file.relative_to(pets)},{file.parent.name}\n" for file in files]
    Path("table.csv").write_text("picture,kind\n" + "".join(lines))
    table = {"data__images": pets, "data__image_column": "picture", "data__label_column": "kind"}
    trainer.run(data__val_dataset="none")
    for name, options in (("shard-*.tar", {}), ("table.csv", table)):
        trainer.run(data__train_dataset=name, data__val_dataset="none", logging__run_name=name[:5], **options)
        assert_identical(trainer.weights(name[:5]), trainer.weights())


def test_images_without_labels_get_predictions(trainer, pets, tmp_path):
    trainer.run(**HELD_OUT)
    labelled = predictions(pets)
    Path("new").mkdir()
    for file in pets.glob("*/*"):
        shutil.copy(file, f"new/={file.name}")
    expected = {f"'={Path(name).name}": ("", guess) for name, (_, guess) in labelled.items()}
    assert "60 images, which have no labels, to predictions.csv" in cli("eval", "runs/run", "new").out
    assert {
        row["name"]: (row["label"] + row["correct"], row["prediction_name"]) for row in rows("predictions.csv")
    } == expected
    assert "predictions.csv exists" in cli("eval", "runs/run", "new").err
    assert cli("write", "new", "new.ffcv", "--no-labels", "--compress-probability=0", "--workers=1").status == 0
    assert predictions("new.ffcv") == expected
    assert predictions(pets, "--no-labels") == {name: ("", guess) for name, (_, guess) in labelled.items()}
    report = json.loads(cli("eval", "runs/run", "new", "--json", "--predictions=out.csv").out)
    assert (report["top_1"], report["samples"], report["predictions"]) == (None, 60, "out.csv")
    assert "a folder for each class" in trainer.refusal(data__train_dataset="new", logging__run_name="other")


def test_a_damaged_image_is_named_or_skipped_and_a_changed_folder_does_not_resume(trainer, pets):
    settings = {"data__val_dataset": "none", "training__epochs": 2}
    (pets / "red" / "0.png").write_bytes(b"not an image")
    message = trainer.refusal(**settings)
    assert "red/0.png" in message and "--data.skip_bad=1" in message
    with pytest.warns(UserWarning, match="0.png"):
        trainer.interrupt(7, **settings, data__skip_bad=1)
    (pets / "red" / "0.png").unlink()
    assert "holds other samples" in trainer.refusal(**settings)


def test_bad_settings_are_explained(trainer, pets, colours):
    shutil.copytree(pets, "copy")
    for changes, expected in [
        ({"data.val_fraction": 0.2}, "both say what to validate on"),
        ({"data.val_fraction": 20}, "should be less than 1"),
        ({"data.val_dataset": "none", "training.patience": 1}, "--data.val_fraction=0.2"),
        ({"data.val_dataset": "copy"}, "--data.allow_overlap=1"),
        ({"data.format": "folder"}, "Here, that option is --data.format=VALUE"),
        ({"data.train_dataset": colours / "train.ffcv", "data.format": "folders"}, "has been converted"),
    ]:
        message = trainer.refusal(**changes)
        assert expected in message and "Reader(" not in message


@pytest.mark.parametrize("command", ["info", "preview", "profile", "eval"])
def test_each_command_takes_all_of_writes_options_for_a_source(command):
    parameters = inspect.signature(importlib.import_module(f"ffcv_pipeline.cli.{command}").command).parameters
    assert {field.name for field in dataclasses.fields(Options)} <= set(parameters)


def test_eval_and_info_choose_images_as_write_does(trainer, pets):
    trainer.run(**HELD_OUT, training__epochs=1)
    Path("two.txt").write_text("red\nblue\n")
    options = "--classes=two.txt", "--limit=5"
    assert list(predictions(pets, *options)) == Reader(pets, classes=["red", "blue"], limit=5).names
    assert json.loads(cli("info", pets, *options, "--json").out)["num_samples"] == 5
    assert (
        "applies only to images that are loaded in place" in cli("eval", "runs/run", trainer.val_file, "--limit=5").err
    )


def test_eval_renders_images_as_the_run_did(trainer, pets):
    for path in pets.glob("*/*"):
        image = Image.open(path)
        image.putalpha(128)
        image.save(path)
    trainer.run(**HELD_OUT, data__background="black", training__epochs=1)

    def loss(*options):
        return json.loads(cli("eval", "runs/run", pets, "--val-fraction=0.2", "--json", *options).out)["val_loss"]

    assert loss() == trainer.log()[-1]["val_loss"] != loss("--background=white") == loss("--data.background=white")
    assert cli("eval", "runs/run", trainer.val_file).status == 0
