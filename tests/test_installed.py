"""The package as a wheel, away from the checkout. Its dependencies are borrowed from this environment."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*command, **arguments):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """The wheel is built from the source archive, so that whatever either of them lacks shows."""
    folder = tmp_path_factory.mktemp("installed")
    left_out = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "data", "demo", "runs", "build", "dist")
    shutil.copytree(ROOT, folder / "source", ignore=left_out)
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder / "dist", folder / "source")
    shutil.rmtree(folder / "source")
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    install = "install", "--no-deps", "--no-index", "--no-compile", *folder.glob("dist/*.whl")
    run(sys.executable, "-m", "pip", "--python", folder / "venv/bin/python", *install)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder / "venv"}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    # The kernels' sources are the same, so the compiled ones serve.
    for entry in ROOT.glob("ffcv_pipeline/**/__pycache__/*.nb[ic]"):
        (packages / entry.relative_to(ROOT)).parent.mkdir(exist_ok=True)
        shutil.copy(entry, packages / entry.relative_to(ROOT))
    return folder / "venv/bin"


@pytest.mark.slow
def test_it_converts_and_trains(scripts, small_imagenet, tmp_path):
    environment = {**os.environ, "PATH": f"{scripts}:/usr/bin:/bin", "IMAGENET_DIR": str(small_imagenet / "imagenet")}
    environment.pop("PYTHONPATH", None)
    here = {"cwd": tmp_path, "env": environment}
    package = Path(run("python", "-c", "import ffcv_pipeline; print(ffcv_pipeline.__path__[0])", **here).strip())
    assert package.is_relative_to(scripts.parent) and list(package.glob("cuda/*.cu"))

    run("write_dataset.sh", 500, 0.5, 90, **here)
    settings = {
        "data.train_dataset": "data/train_500_0.5_90.ffcv",
        "data.val_dataset": "data/val_500_0.5_90.ffcv",
        "training.epochs": 1,
        "training.global_batch_size": 32,
        "resolution.min_res": 32,
        "validation.resolution": 32,
        "lr.lr": 0.01,
        "lr.lr_peak_epoch": 0,
        "logging.run_name": "run",
    }
    options = [f"--{key}={value}" for key, value in settings.items()]
    run("ffcv-pipeline", "train", "--config-file", "configs/rn18_16_epochs.yaml", *options, **here)
    assert json.loads((tmp_path / "runs/run/log").read_text().splitlines()[-1])["resolution"] == 32


def test_light_commands_do_not_import_torch():
    script = "import sys\nfrom ffcv_pipeline.cli import main\ntry: main()\nfinally: assert 'torch' not in sys.modules"
    assert "profile" in run(sys.executable, "-c", script, "--help")
