"""`write --shard I/N`."""

import numpy as np
import pytest

from ffcv_pipeline.cli import info, verify
from ffcv_pipeline.cli.write import command
from ffcv_pipeline.errors import ConfigError, DatasetError, WriteError
from ffcv_pipeline.reader import Reader
from tests.sources import layouts
from tests.sources.command import write
from tests.sources.layouts import WNIDS, put


def stored(reader):
    return [
        (
            reader.dataset.names[number],
            int(row["f0"]["mode"]),
            reader.dataset.read(np.array([number])).value(row["f0"]["data_ptr"]).tobytes(),
            row["f1"],
        )
        for number, row in enumerate(reader.metadata)
    ]


def write_part(source, output, shard, **options):
    command(source, output, "train", workers=1, shard=shard, **options)
    return output


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("layout", [layouts.class_folders, layouts.parquet, layouts.named_archives])
def test_the_parts_hold_the_samples_and_bytes_of_the_whole(tmp_path, layout, shuffle):
    layout(tmp_path / "in")
    options = {"shuffle": shuffle, "compress_probability": 0.5, "seed": 4}
    whole = write(tmp_path / "in", tmp_path / "whole", split="train", **options)
    parts = [write_part(tmp_path / "in", tmp_path / f"part{index}", f"{index}/3", **options) for index in range(3)]
    joined = Reader(parts)
    assert stored(joined) == stored(whole) and joined.class_names == WNIDS
    assert set(np.unique(whole.metadata["f0"]["mode"])) == {0, 1}


def test_a_rerun_writes_only_what_is_missing(tmp_path, capsys):
    layouts.class_folders(tmp_path)
    put(tmp_path / "train" / WNIDS[3] / "z.JPEG", b"")

    def writes(index, **options):
        write_part(tmp_path, tmp_path / f"part{index}", f"{index}/2", shuffle=False, **options)
        return "Wrote" in capsys.readouterr().out

    assert [writes(0), writes(0), writes(0, if_needed=False)] == [True, False, True]
    with pytest.raises(DatasetError, match="--skip-bad"):
        writes(1)
    assert [writes(index, skip_bad=True) for index in range(2)] == [False, True]
    assert len(Reader([tmp_path / "part0", tmp_path / "part1"])) == 20
    assert writes(0, seed=1)
    with pytest.raises(DatasetError, match=r"part[01]"):
        Reader([tmp_path / "part0", tmp_path / "part1"])


def test_one_name_for_two_shards_and_too_many_shards_are_refused(tmp_path):
    layouts.class_folders(tmp_path)
    write_part(tmp_path, tmp_path / "out", "0/2")
    with pytest.raises(WriteError, match=r"holds shard 0/2.*its own name"):
        write_part(tmp_path, tmp_path / "out", "1/2")
    with pytest.raises(ConfigError, match="20 images cannot be cut into 21 shards"):
        write_part(tmp_path, tmp_path / "out", "1/21")


def test_one_part_can_be_inspected_but_is_no_dataset(tmp_path, capsys):
    layouts.class_folders(tmp_path)
    part = write_part(tmp_path, tmp_path / "part1", "1/2")
    info.command([str(part)])
    verify.command([str(part)])
    said = capsys.readouterr().out
    assert "1 of 2, counting from 0" in said and "OK, 10 samples in shard 1 of 2" in said
    for opening in (lambda: Reader(part), lambda: verify.command([str(tmp_path / "part*")])):
        with pytest.raises(DatasetError, match="shard 0 is missing"):
            opening()
