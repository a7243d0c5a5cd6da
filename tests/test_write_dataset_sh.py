"""write_dataset.sh, from the checkout, from an environment's bin/, and where nothing is installed yet."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ffcv_pipeline.reader import Reader
from tests.sources import annotated, layouts
from tests.sources.layouts import TRAIN, VAL, WNIDS, contents, put

CHECKOUT = Path(__file__).parents[1]
SCRIPT = CHECKOUT / "write_dataset.sh"
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def bash(*arguments, cwd, **variables):
    inherited = {name: value for name, value in os.environ.items() if name not in ("IMAGENET_DIR", "WRITE_DIR")}
    environment = inherited | {"PATH": PATH} | {name: str(value) for name, value in variables.items()}
    command = [shutil.which("bash"), *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)


@pytest.fixture
def imagenet(tmp_path):
    layouts.kaggle(tmp_path / "image net")
    return tmp_path / "image net"


@pytest.fixture
def bare_path(tmp_path):
    """A PATH with no Python on it."""
    (tmp_path / "tools").mkdir()
    for tool in ("cat", "dirname", "readlink", "make", "mkdir", "cp"):
        (tmp_path / "tools" / tool).symlink_to(shutil.which(tool))
    return tmp_path / "tools"


def launcher(path, arguments):
    put(path, f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n').chmod(0o755)


def test_it_writes_both_splits_and_redoes_only_what_has_changed(tmp_path, imagenet):
    def written(*options):
        result = bash(SCRIPT, "500", "0.00", "90", *options, cwd=tmp_path, IMAGENET_DIR=imagenet)
        assert result.returncode == 0
        return re.findall(r"^Wrote data/(\w+)_500_0\.00_90\.ffcv", result.stdout, re.MULTILINE)

    assert written() == ["train", "val"]
    train, val = (tmp_path / f"data/{split}_500_0.00_90.ffcv" for split in ("train", "val"))
    assert sorted(contents(Reader(train))) == [(*key, key[0]) for key in TRAIN]
    assert contents(Reader(val)) == [(*key, key[0]) for key in VAL]
    val.unlink()
    assert written("--workers", "1") == ["val"]
    assert written("--force") == ["train", "val"]


def test_lossless(tmp_path, imagenet):
    result = bash(SCRIPT, "lossless", "--max-short-side", "4000", cwd=tmp_path, IMAGENET_DIR=imagenet)
    assert result.returncode == 0, result.stderr
    val = Reader(tmp_path / "data/val_lossless.ffcv")
    assert contents(val) == [(*key, key[0]) for key in VAL] and (tmp_path / "data/train_lossless.ffcv").exists()
    assert (val.settings["lossless"], val.settings["max_short_side"]) == (True, 4000)


def test_the_tasks_of_the_slurm_array_write_the_shards(tmp_path, imagenet):
    variables = {"IMAGENET_DIR": imagenet, "WRITE_DIR": "parts/", "SHARDS": 2, "SETTINGS": "500_0_90"}
    for task in range(2):
        path = f"{CHECKOUT}{os.pathsep}{PATH}"
        result = bash(
            CHECKOUT / "examples/slurm_convert.sh", cwd=tmp_path, SLURM_ARRAY_TASK_ID=task, PATH=path, **variables
        )
        assert result.returncode == 0, result.stderr
    names = sorted(path.name for path in (tmp_path / "parts").glob("train*"))
    assert names == ["train_500_0_90-00000-of-00002.ffcv", "train_500_0_90-00001-of-00002.ffcv"]
    assert contents(Reader(f"{tmp_path}/parts/val_500_0_90-*.ffcv")) == [(*key, key[0]) for key in VAL]


def test_a_file_that_is_not_a_dataset_is_kept(tmp_path, imagenet):
    mine = put(tmp_path / "data/train_500_1_90.ffcv", "my notes")
    result = bash(SCRIPT, "500", "1", "90", "--force", cwd=tmp_path, IMAGENET_DIR=imagenet)
    assert (result.returncode, mine.read_text()) == (1, "my notes")
    assert "is not a dataset" in result.stderr


def test_without_imagenet_it_converts_the_sample(tmp_path):
    result = bash(SCRIPT, "32", "1", "80", "--limit", "20", cwd=tmp_path, WRITE_DIR=tmp_path / "my data")
    assert result.returncode == 0
    assert "IMAGENET_DIR is not set" in result.stdout
    assert [path.name for path in (tmp_path / "my data").iterdir()] == ["sample"]
    assert [len(Reader(tmp_path / f"my data/sample/{split}_32_1_80.ffcv")) for split in ("train", "val")] == [20, 20]


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "500 0.5",
        "0 0.5 90",
        "500 50 90",
        "500 0,5 90",
        "500 0.5 101",
        "500 1 90 --split val",
        "500 1 90 --shard 2/2",
    ],
)
def test_wrong_arguments(tmp_path, arguments):
    result = bash(SCRIPT, *arguments.split(), cwd=tmp_path)
    assert result.returncode == 2
    assert "Usage:" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("folder", "message"), [("absent", "not a folder"), ("classes", "no training and validation")])
def test_a_wrong_imagenet_dir(tmp_path, folder, message):
    layouts.train_folders(tmp_path / "classes")
    result = bash(SCRIPT, "500", "0.5", "90", cwd=tmp_path, IMAGENET_DIR=folder)
    assert result.returncode == 1
    assert message in result.stderr
    assert not (tmp_path / "data").exists()


def test_from_the_bin_of_an_environment_that_is_not_active(tmp_path, imagenet, bare_path):
    launcher(tmp_path / "env/bin/ffcv-pipeline", "-m ffcv_pipeline")
    (tmp_path / "link.sh").symlink_to(shutil.copy(SCRIPT, tmp_path / "env/bin"))
    result = bash("link.sh", "500", "1", "90", cwd=tmp_path, IMAGENET_DIR=imagenet, PATH=bare_path)
    assert result.returncode == 0
    assert len(Reader(tmp_path / "data/val_500_1_90.ffcv")) == len(VAL)


def test_a_fresh_checkout_is_set_up_once(tmp_path, imagenet, bare_path):
    checkout = tmp_path / "check out"
    (checkout / "ffcv_pipeline").mkdir(parents=True)
    script = shutil.copy(SCRIPT, checkout)
    assert "not installed" in bash(script, "500", "1", "90", cwd=tmp_path, PATH=bare_path).stderr

    launcher(checkout / "python", "")
    put(checkout / "Makefile", "install:\n\tmkdir .venv .venv/bin\n\tcp python .venv/bin\n")  # fails if run twice
    assert bash(script, "500", "1", "90", cwd=tmp_path, IMAGENET_DIR=imagenet, PATH=bare_path).returncode == 0
    again = bash(script, "500", "1", "90", "--typo", cwd=tmp_path, IMAGENET_DIR=imagenet, PATH=bare_path)
    assert "No such option" in again.stderr
    assert len(Reader(tmp_path / "data/train_500_1_90.ffcv")) == len(TRAIN)


@pytest.mark.slow  # It starts an interpreter for each of twenty commands.
def test_the_commands_in_the_docs(tmp_path, imagenet):
    text = (CHECKOUT / "docs/converting.md").read_text()
    blocks = re.findall(r"```bash\n(.*?)```", text, re.DOTALL)
    assert blocks
    layouts.class_folders(tmp_path / "photos")
    put(tmp_path / "pets/photos.csv", re.search(r"```text\n(.*?)```", text, re.DOTALL)[1])
    for name in ("cats/1.jpg", "dogs/7.jpg"):
        put(tmp_path / "pets" / name, layouts.image_bytes(0, 0))
    annotated.coco(tmp_path / "coco")
    voc, picture = annotated.voc(tmp_path / "VOC2012"), annotated.png(annotated.picture(0))
    put(voc / "Annotations/0.xml", annotated.voc_xml([("dog", (5, 6, 7, 8))]))
    put(voc / "ImageSets/Main/train.txt", "0\n")
    put(tmp_path / "yolo/data.yaml", "train: images/train\nnames: [cat]\n")
    put(tmp_path / "yolo/images/train/0.png", picture)
    put(tmp_path / "yolo/labels/train/0.txt", "0 0.5 0.5 0.2 0.2")
    put(tmp_path / "cityscapes/leftImg8bit/val/ulm/ulm_0_leftImg8bit.png", picture)
    put(tmp_path / "cityscapes/gtFine/val/ulm/ulm_0_gtFine_labelIds.png", annotated.png(annotated.ids(0)))
    shutil.copy(SCRIPT, tmp_path)
    put(tmp_path / "classes.txt", "\n".join(WNIDS[:3]))
    commands = "".join(blocks).replace("/path/to/imagenet", f'"{imagenet}"')
    result = bash("-e", "-c", commands, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
