"""Names stay text in the terminal and in pictures."""

import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

from ffcv_pipeline import DatasetWriter, cli
from ffcv_pipeline.fields import IntField, RGBImageField
from ffcv_pipeline.preview import draw_grid
from ffcv_pipeline.profiling.report import save_plot
from ffcv_pipeline.reader import Reader
from tests.sources.layouts import image_bytes, put

NAME = "b\x1b[2K\x9b\r\u202e猫"


def test_no_command_passes_on_escape_codes(tmp_path, monkeypatch, capsys):
    def output_of(*arguments):
        monkeypatch.setattr(sys, "argv", ["ffcv-pipeline", *map(str, arguments)])
        with pytest.raises(SystemExit):
            cli.main()
        return "".join(capsys.readouterr())

    put(tmp_path / "in" / NAME / "a.png", image_bytes(0, 0))
    put(tmp_path / "in" / NAME / "b\nWrote.png", b"")
    source, file = tmp_path / "in", tmp_path / f"{NAME}.ffcv"
    commands = [("write", source, file), ("write", source, file, "--skip-bad"), ("info", file), ("verify", file)]
    commands += [("preview", file, "-o", tmp_path / f"{NAME}.png"), ("write", source, file, NAME)]
    for arguments in commands:
        output = output_of(*arguments)
        assert r"b\x1b[2K\x9b" in output and r"\u202e猫" in output
        assert not set(output) & set(NAME[1] + NAME[5:8])
    assert r"b\nWrote.png" in output_of("info", file)


def test_previews_tell_classes_apart_in_any_script(tmp_path):
    long = "a name that is far too long for its cell, "
    names = [
        "café",
        "cafü",
        "cafe",
        "кот",
        "пёс",
        "猫",
        "犬",
        "고",
        "개",
        "𓃠",
        "𓃡",
        "a\nb",
        "a\nc",
        long + "1",
        long + "2",
    ]
    names += ["कि", "की"]
    captions = set()
    for name in [*names, "cafe\u0301"]:
        writer = DatasetWriter(tmp_path / "a", {"image": RGBImageField(), "label": IntField()}, class_names=[name])
        writer.from_indexed_dataset([(np.zeros((8, 8, 3), np.uint8), 0)])
        captions.add(draw_grid(Reader(tmp_path / "a"), None, 1, 160, 0).tobytes())
    assert len(captions) == len(names)


def test_the_profilers_plot_takes_any_name(tmp_path):
    stage = SimpleNamespace(output="usd_$_to_$", name=NAME, microseconds=1.0)
    rates = {"limits": {"storage": 1.0}, "by_workers": {1: 1.0}, "by_resolution": {8: 1.0}}
    report = SimpleNamespace(verdict=f"$_$ {NAME}", stages=[stage], bottleneck="storage", **rates)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")  # Matplotlib has drawn a box.
        save_plot(report, tmp_path / "a.png")
    assert (tmp_path / "a.png").stat().st_size
