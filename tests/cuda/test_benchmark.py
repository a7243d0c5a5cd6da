"""The GPU benchmark runs from end to end. Its figures are not judged."""

import re
import sys

import pytest
import torch
from torchvision.io import decode_jpeg

from benchmarks import gpu as benchmark
from benchmarks import gpu_decoding, packing
from benchmarks.contenders import Library
from ffcv_pipeline.kernels.packed import JOB
from tests.training import tiny

TRAINING_ROW = r"^ +64 +[\d,]+ +[\d,]+ +[\d.]+ +[\d.]+% +[\d.]+ +[\d.]+$"


def test_it_reports_everything(gpu, method, image_file, capsys, monkeypatch, request):
    if is_simulated := "machine" in request.fixturenames:  # It has no graphs, so training is tested on the CPU below.
        monkeypatch.setattr(benchmark, "report_training", lambda *arguments: None)
        monkeypatch.setattr(benchmark, "FLUSH_BYTES", 64)
        monkeypatch.setattr(benchmark, "report_cost", lambda *arguments: None)
        monkeypatch.setattr(gpu_decoding, "WARM_UP", 1)
        monkeypatch.setattr(gpu_decoding, "decode_jpeg", lambda jpegs, mode, device: decode_jpeg(jpegs, mode))
        monkeypatch.setitem(sys.modules, "nvidia.dali", None)
    benchmark.main([str(image_file), "--batch-size=4", "--resolution=64", "--steps=2", "--workers=1"])
    report = capsys.readouterr().out
    row = r"\d+ +\d+ +[\d.]+ x" if method == "kernel" else r"none +\d+"
    assert len(re.findall(rf"^(?:channels-last|contiguous) +b?float\d\d +{row}$", report, re.MULTILINE)) == 6
    assert re.search(r"Transfer of pinned uint8: [\d.]+ GB/s", report)
    assert re.search(r"The loader alone: [\d,]+ images/s", report)
    on_gpu = r"[\d,]+ +[\d.]+ x" if method == "kernel" else "none"
    assert re.search(rf"^ +1 +[\d,]+ +{on_gpu} +([\d,]+|none)$", report, re.MULTILINE)
    assert re.search(r"nvJPEG.*: [\d,]+ images/s", report)
    assert is_simulated or re.search(TRAINING_ROW, report, re.MULTILINE)


def test_it_times_the_trainer_beside_ffcvs_step(image_file, capsys, monkeypatch):
    monkeypatch.setattr("ffcv_pipeline.training.run.log.draw_plot", lambda lines: b"")
    benchmark.report_training(str(image_file), torch.device("cpu"), [64], 12, 1, 6, tiny.tiny.__name__)
    report = capsys.readouterr().out
    assert re.search(TRAINING_ROW, report, re.MULTILINE) and "An epoch is only 4 steps" in report


def test_it_times_a_model_on_a_ready_batch_and_on_the_loaders(image_file, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    cpu = torch.device("cpu")
    gpu_decoding.report_cost(gpu_decoding.ours(str(image_file), cpu, 4, 16, 1, 1, "auto"), cpu, tiny.tiny.__name__, 1)
    assert re.search(r"ready batch: [\d,]+ images/s.*takes -?[\d.]+%", capsys.readouterr().out)


def test_the_packing_benchmark_packs_every_jpeg(image_file):
    loader = Library("ffcv_pipeline").training(image_file, 32, batch_size=16)
    jobs = torch.cat([table for table, _ in packing.Packing(loader)]).numpy().view(JOB)
    assert (jobs["rows"] > 0).sum() == (loader.reader.columns["image"].metadata["mode"] == 0).sum() > 0


def test_without_a_gpu_it_says_so(image_file, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="needs a CUDA GPU"):
        benchmark.main([str(image_file)])


def test_it_refuses_a_file_that_is_missing_or_smaller_than_a_batch(machine, image_file, tmp_path):
    with pytest.raises(SystemExit, match=r"missing\.ffcv"):
        benchmark.main([str(tmp_path / "missing.ffcv")])
    with pytest.raises(SystemExit, match="smaller --batch-size"):
        benchmark.main([str(image_file)])
