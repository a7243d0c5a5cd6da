"""What a run leaves in its folder and says, and the data that it refuses."""

import json
import subprocess
import sys
import time

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ffcv_pipeline.fields import IntField
from ffcv_pipeline.loader import Loader
from ffcv_pipeline.writer import DatasetWriter
from tests.training import tiny
from tests.training.helpers import CLASSES, assert_identical, cli, write_colours


def test_a_run_learns_through_a_resolution_change_and_records_it(trainer, real_plot, monkeypatch):
    forward, seen = tiny.Tiny.forward, []

    def watched(self, images):
        if self.training:
            seen.append(images.shape[-1])
            assert images.is_contiguous(memory_format=torch.channels_last)
        return forward(self, images)

    monkeypatch.setattr(tiny.Tiny, "forward", watched)
    trainer.run(training__epochs=6, resolution__max_res=96, resolution__start_ramp=2, resolution__end_ramp=4)
    log, folder = trainer.log(), trainer.folder / "run"
    assert [line["resolution"] for line in log] == seen[::4] == [32, 32, 32, 64, 96, 96]
    assert log[-1]["top_1"] > 0.8 and log[-1]["train_loss"] < log[0]["train_loss"]
    for line in log:
        assert all(line[key] > 0 for key in ("timestamp", "relative_time", "val_time", "images_per_second", "top_5"))
        assert 0 < line["data_wait"] < 1
    assert json.loads((folder / "params.json").read_text())["training.epochs"] == 6
    assert len(Image.open(folder / "training.png").getcolors(10**6)) > 10
    events = EventAccumulator(str(folder / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("epoch/top_1")] == pytest.approx([line["top_1"] for line in log])
    assert [event.step for event in events.Scalars("step/loss")] == [20]


def test_params_json_repeats_a_run_in_a_new_folder(trainer):
    trainer.run()
    for _ in range(2):
        cli("train", "--config-file", trainer.folder / "run" / "params.json", "--logging.run_name=none")
    for folder in (others := {*trainer.folder.iterdir()} - {trainer.folder / "run"}):
        assert_identical(trainer.weights(folder.name), trainer.weights())
    assert len(others) == 2


def test_log_level_0_validates_only_at_the_end(trainer):
    trainer.run(logging__log_level=0)
    assert [line["top_1"] is None for line in trainer.log()] == [True, True, False]


def test_a_run_without_the_extras_says_how_to_get_the_plot(trainer, monkeypatch):
    monkeypatch.setattr("ffcv_pipeline.training.run.log.find_spec", lambda name: None)
    assert trainer.run().out.count("pip install 'matplotlib>=") == 1
    assert not (trainer.folder / "run" / "tensorboard").exists()


@pytest.mark.parametrize("loading, computing", [(2000, 8000), (500, 9500)])
def test_data_wait_is_measured_and_above_a_tenth_it_is_pointed_out_once(trainer, monkeypatch, loading, computing):
    """The clock is pushed on by hand, by so much that the real time is lost in it."""
    clock, iterate, forward, pushed = time.perf_counter, Loader.__iter__, tiny.Tiny.forward, [0]

    def slow_batches(loader):
        for batch in iterate(loader):
            pushed[0] += loading
            yield batch

    def slow_forward(self, images):
        pushed[0] += computing
        return forward(self, images)

    monkeypatch.setattr(time, "perf_counter", lambda: clock() + pushed[0])
    monkeypatch.setattr(Loader, "__iter__", slow_batches)
    monkeypatch.setattr(tiny.Tiny, "forward", slow_forward)
    result = trainer.run()
    assert result.err.count(f"ffcv-pipeline profile {trainer.train_file}") == (loading > 1000)
    last = trainer.log()[-1]
    assert (last["data_wait"], last["images_per_second"]) == pytest.approx((loading / 1e4, 12 / 1e4), rel=0.05)


def test_without_class_names_the_largest_label_decides(trainer, tmp_path):
    file = write_colours(tmp_path / "unnamed.ffcv", 24, seed=0, class_names=None, offset=3)
    trainer.run(data__train_dataset=file, data__val_dataset=file, training__epochs=1)
    assert trainer.weights()["fc.bias"].shape == (9,)


def test_unusable_data_and_settings_are_refused_before_a_folder_is_made(trainer, tmp_path):
    shuffled = write_colours(tmp_path / "shuffled.ffcv", 6, seed=0, class_names=CLASSES[::-1])
    unlabelled = write_colours(tmp_path / "unlabelled.ffcv", 6, seed=0, class_names=None, offset=-1)
    ids = write_colours(tmp_path / "ids.ffcv", 6, seed=0, class_names=None, offset=10**12)
    DatasetWriter(tmp_path / "numbers.ffcv", {"number": IntField()}, num_workers=1).from_indexed_dataset([(1,)])
    (tmp_path / "text.ffcv").write_text("not a dataset")
    for changes, expected in [
        ({"data.train_dataset": "none"}, "Pass --data.train_dataset=PATH"),
        ({"data.val_dataset": tmp_path / "absent"}, "absent is missing"),
        ({"data.val_dataset": tmp_path}, "is a folder"),
        ({"data.val_dataset": tmp_path / "text.ffcv"}, "text.ffcv"),
        ({"data.val_dataset": tmp_path / "numbers.ffcv"}, "has the fields number"),
        ({"data.val_dataset": shuffled}, "name different classes"),
        ({"data.val_dataset": unlabelled}, "sample 0 has the label -1"),
        ({"data.train_dataset": ids, "data.val_dataset": ids}, "must count the classes from 0"),
        ({"model.num_classes": 5}, "Set model.num_classes to at least 6"),
        ({"training.global_batch_size": 4096}, "has only 50. Lower training.global_batch_size"),
        ({"validation.resolution": 4}, "Change validation.resolution"),
        ({"logging.folder": tmp_path / "text.ffcv"}, "Choose another logging.folder"),
    ]:
        assert expected in trainer.refusal(**changes)
    assert not trainer.folder.exists()


def test_failures_inside_a_step_name_the_key(trainer, monkeypatch):
    assert "too few for batch norm" in trainer.refusal(model__arch="shufflenet_v2_x0_5", training__batch_size=1)

    def exhausted(*_, **__):
        raise torch.cuda.OutOfMemoryError

    monkeypatch.setattr(torch.Tensor, "backward", exhausted)
    assert "Lower training.batch_size" in trainer.refusal()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_training_on_every_gpu(trainer, precision):
    settings = {"training__distributed": 1, "dist__world_size": "auto", "training__global_batch_size": 48}
    arguments = trainer.arguments(
        model__arch="resnet18", training__precision=precision, training__epochs=30, **settings
    )
    subprocess.run([sys.executable, "-m", "ffcv_pipeline", *arguments, "--lr.lr=0.01"], check=True)
    assert trainer.log()[-1]["top_1"] > 0.5
