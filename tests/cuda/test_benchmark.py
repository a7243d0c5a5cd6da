"""The GPU benchmark runs from end to end. Its figures are not judged."""

import re

import pytest
import torch
import torchvision

from benchmarks import gpu as benchmark


def test_it_reports_everything(gpu, method, image_file, capsys, monkeypatch, request):
    if "machine" in request.fixturenames:  # Where ResNet-50 would take minutes, and nothing is cast automatically.
        small = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Conv2d(3, 1000, 1), torch.nn.Flatten())
        small.register_forward_pre_hook(lambda module, inputs: inputs[0].float())
        monkeypatch.setattr(torchvision.models, "resnet50", lambda num_classes: small)
        monkeypatch.setattr(benchmark, "FLUSH_BYTES", 64)
    benchmark.main([str(image_file), "--batch-size=4", "--resolution=32", "--steps=2", "--workers=1"])
    report = capsys.readouterr().out
    row = r"\d+ +\d+ +[\d.]+ x" if method == "kernel" else r"none +\d+"
    assert len(re.findall(rf"^(?:channels-last|contiguous) +b?float\d\d +{row}$", report, re.MULTILINE)) == 6
    assert re.search(r"Transfer of pinned uint8: [\d.]+ GB/s", report)
    assert re.search(r"spent waiting: [\d.]+%", report)


def test_without_a_gpu_it_says_so(image_file, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="needs a CUDA GPU"):
        benchmark.main([str(image_file)])


def test_it_refuses_a_file_that_is_missing_or_smaller_than_a_batch(machine, image_file, tmp_path):
    with pytest.raises(SystemExit, match=r"missing\.ffcv"):
        benchmark.main([str(tmp_path / "missing.ffcv")])
    with pytest.raises(SystemExit, match="smaller --batch-size"):
        benchmark.main([str(image_file)])
