"""`make install`, `make demo` and `make dev` in an environment whose torch and pip are stand-ins."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


@pytest.mark.parametrize(
    "target, cuda, has_gpu, extras",
    [
        ("install", "12.8", True, ["plot", "cuda12"]),
        ("demo", "13.0", True, ["plot", "cuda13"]),
        ("install", "13.0", False, ["plot"]),
        ("install", None, True, ["plot"]),  # As under ROCm.
        ("dev", "12.8", False, ["dev", "cuda12"]),
        ("install dev", "12.8", True, ["plot", "cuda12", "dev"]),
        ("dev", None, False, ["dev"]),
    ],
)
def test_pip_is_upgraded_first_and_cupy_is_added_once_for_a_gpu_or_the_tests(tmp_path, target, cuda, has_gpu, extras):
    shutil.copy(Path(__file__).parents[2] / "Makefile", tmp_path)
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "constraints.txt").touch()
    (tmp_path / "pip.py").write_text("import sys; print('pip got', sys.argv[-1], *{'constraints.txt'} & {*sys.argv})")
    (tmp_path / "torch.py").write_text(f"class version: cuda = {cuda!r}\nclass cuda: is_available = lambda: {has_gpu}")
    scripts = tmp_path / ".venv" / "bin"
    scripts.mkdir(parents=True)
    for name, body in {"python": f'exec "{sys.executable}" -S "$@"', "ffcv-pipeline": "true"}.items():
        (scripts / name).write_text(f"#!/bin/sh\n{body}\n")
        (scripts / name).chmod(0o755)
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(tmp_path)}
    output = "".join(
        subprocess.check_output(["make", "-s", *target.split()], cwd=tmp_path, env=environment, text=True) for _ in "12"
    )
    installs = [f"pip got .[{extra}]" + (" constraints.txt" if extra == "dev" else "") for extra in extras]
    assert output.splitlines() == ["pip got pip", *installs]
