import csv
import json
import shutil
from unittest import mock

import pytest
import torch

from ffcv_pipeline import DatasetWriter, imagenet_loader
from ffcv_pipeline.fields import IntField, JSONField, RGBImageField
from ffcv_pipeline.reader import Reader
from tests.training.helpers import CLASSES, ROOT, Trainer, cli, tiny_with, write_colours

PREPROCESSING = {"mean": 100, "std": 70, "crop_ratio": 0.6, "interpolation": "bicubic"}
SCORES = "top_1", "top_5", "val_loss"


@pytest.fixture(scope="module")
def trainer(tmp_path_factory):
    """No setting of its validation is a default."""
    folder = tmp_path_factory.mktemp("eval")
    write_colours(folder / "train.ffcv", 50, seed=0)
    write_colours(folder / "val.ffcv", 31, seed=1)
    trainer = Trainer(folder, folder / "runs")
    data = {f"data__{name}": PREPROCESSING[name] for name in ("mean", "std", "interpolation")}
    validation = {"validation__resolution": 24, "validation__crop_ratio": 0.6, "validation__lr_tta": 0}
    trainer.run(**data, **validation, training__epochs=2)
    return trainer


def scores(line):
    return [line[key] for key in SCORES]


def report(*arguments):
    result = cli("eval", *arguments, "--json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def rewritten(source, path, names, labels):
    """The samples whose label is in `labels`, renumbered by it, and with a caption after them."""
    samples = [(image, labels[label], "a caption") for image, label in Reader(source) if label in labels]
    fields = {"image": RGBImageField(write_mode="raw"), "label": IntField(), "text": JSONField()}
    DatasetWriter(path, fields, num_workers=1, class_names=names).from_indexed_dataset(samples)
    return path


def test_it_gives_the_logged_scores_and_each_images_prediction(trainer, tmp_path):
    run = trainer.folder / "run"
    found = report(run, trainer.val_file, "--predictions", tmp_path / "out.csv")
    assert scores(found) == scores(report(run / "final_weights.pt", trainer.val_file)) == scores(trainer.log()[-1])
    assert scores(report(run, trainer.val_file, "--best")) == scores(max(trainer.log(), key=lambda line: line["top_1"]))

    [(images, labels)] = imagenet_loader(trainer.val_file, False, 99, 24, "cpu", **PREPROCESSING)
    probabilities, guesses = tiny_with(trainer.weights()).eval()(images).softmax(1).max(1)
    by_class = [(guesses == labels)[labels == label].double().mean().item() for label in range(6)]
    assert len(set(by_class)) > 1
    assert [(entry["name"], entry["top_1"]) for entry in found["classes"]] == list(zip(CLASSES, by_class, strict=True))
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(int(row["sample"]), row["prediction_name"]) for row in rows] == [
        (sample, CLASSES[guess]) for sample, guess in enumerate(guesses)
    ]
    assert [float(row["probability"]) for row in rows] == pytest.approx(probabilities.tolist(), abs=1e-5)
    text = cli("eval", run, trainer.val_file)
    assert f"31 images: top-1 {found['top_1']:.2%}" in text.out and "magenta" in text.out and not text.err


def test_a_world_size_runs_the_same_command_as_each_rank(trainer):
    """What those ranks find is checked in tests/training/test_api.py, whose ranks are running anyway."""
    command = ["eval", str(trainer.folder / "run"), str(trainer.val_file), "--dist.world_size", "2"]
    with mock.patch("ffcv_pipeline.training.evaluate.command.start_ranks", return_value=7) as start:
        assert cli(*command).status == 7
    assert start.call_args.args[1:] == (2, ["-m", "ffcv_pipeline", *command])


def test_eval_only_uses_model_json_and_says_what_differs(trainer):
    weights = trainer.folder / "run" / "final_weights.pt"
    command = ["train", "--training.eval_only=1", f"--model.weights={weights}", f"--logging.folder={trainer.folder}"]
    command += [f"--data.val_dataset={trainer.val_file}", "--logging.run_name=scored"]
    assert "differ" not in cli(*command).err
    assert scores(trainer.log("scored")[0]) == scores(trainer.log()[-1])
    for result in (cli(*c, "--validation.resolution=40") for c in (command, ["eval", weights, trainer.val_file])):
        assert result.status == 0 and "validation.resolution was 24 and is now 40" in result.err


def test_classes_are_matched_by_name(trainer, tmp_path):
    run, whole = trainer.folder / "run", report(trainer.folder / "run", trainer.val_file)
    some = rewritten(trainer.val_file, tmp_path / "some.ffcv", ["cyan", "green"], {4: 0, 1: 1})
    assert report(run, some)["classes"] == [whole["classes"][1], whole["classes"][4]]
    reverse = rewritten(trainer.val_file, tmp_path / "reverse.ffcv", CLASSES[::-1], {n: 5 - n for n in range(6)})
    settings = {"training__eval_only": 1, "model__weights": run / "final_weights.pt", "validation__resolution": 24}
    assert "matched by name" in trainer.run(**settings, data__val_dataset=reverse, logging__run_name="reverse").out
    assert scores(trainer.log("reverse")[0]) == scores(whole)

    renamed = write_colours(tmp_path / "renamed.ffcv", 6, seed=1, class_names=list("abcdef"))
    result = cli("eval", run, renamed)
    assert result.status == 1 and "such as 'a', match no single one of the model's 6, such as 'red'" in result.err
    shifted = write_colours(tmp_path / "shifted.ffcv", 6, seed=1, class_names=["amber", *CLASSES[:5]])
    result = cli("eval", run, shifted)
    assert result.status == 1 and "such as 'amber'" in result.err


def test_names_stay_text_in_a_terminal_and_a_spreadsheet(trainer, tmp_path):
    names = ["=1+1", " @SUM(A1)", "007", "3-4", 'é,"x"\n\x1b[2J', "MARCH1"]
    run = shutil.copytree(trainer.folder / "run", tmp_path / "run")
    (run / "model.json").write_text(json.dumps(json.loads((run / "model.json").read_text()) | {"class_names": names}))
    file = write_colours(tmp_path / "val.ffcv", 6, seed=1, class_names=names)
    assert "\x1b" not in cli("eval", run, file, "--predictions", tmp_path / "out.csv").out
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as table:
        written = [row["label_name"] for row in csv.DictReader(table)]
    assert written == ["'=1+1", "' @SUM(A1)", "'007", "'3-4", names[4], "'MARCH1"]


def test_a_run_of_the_release_is_scored_as_it_was(trainer, tmp_path):
    released = ROOT / "tests/training/released_runs/sgd"
    run = shutil.copytree(released / "stopped", tmp_path / "run")
    logged = json.loads((run / "log").read_text().splitlines()[0])
    assert scores(report(run, trainer.val_file)) == pytest.approx(scores(logged), abs=1e-5)
    (run / "params.json").write_text('{"validation.lr_tta": false}')
    assert "no flip averaging" in cli("eval", run, trainer.val_file).out


def test_weights_alone_need_an_architecture(trainer, tmp_path):
    torch.save(trainer.weights(), tmp_path / "alone.pt")
    (tmp_path / "model.json").write_text('{"format": "of another tool"}')
    assert "Pass --arch" in cli("eval", tmp_path / "alone.pt", trainer.val_file).err
    found = report("--validation.resolution", 32, tmp_path / "alone.pt", trainer.val_file, "--arch=tiny")
    assert scores(found) == pytest.approx(trainer.scores(tiny_with(trainer.weights())), rel=1e-5)


def test_bad_input_is_explained(trainer, tmp_path):
    run, file = trainer.folder / "run", trainer.val_file
    for arguments, expected in [
        ((trainer.folder, file), "is not a run folder"),
        ((tmp_path / "absent", file), "no run folder or file of weights"),
        ((run, tmp_path / "absent.ffcv"), "absent.ffcv"),
        ((run, file, "--predictions", file), "ends in .csv"),
        ((run, file, "--validation.resolutoin=3"), "Did you mean validation.resolution?"),
        ((run, file, "--jsno"), "there is no key jsno"),
        ((run, "--validation.resolution=3"), "and then the dataset"),
        ((run / "final_weights.pt", file, "--best"), "is not a folder"),
    ]:
        result = cli("eval", *arguments)
        assert result.status == 1 and expected in result.err, result
