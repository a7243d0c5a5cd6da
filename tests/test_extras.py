"""What happens where an optional dependency is absent."""

import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from ffcv_pipeline._utils.extras import install_command

ROOT = Path(__file__).parents[1]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


@pytest.mark.parametrize("extra", ["plot", "onnx", "parquet", "cuda12"])
def test_the_advice_names_the_extras_own_packages(extra):
    words = shlex.split(install_command(extra))
    assert words[:4] == [sys.executable, "-m", "pip", "install"]
    named = {Requirement(word).name for word in words[4:]}
    assert named >= {Requirement(line).name for line in EXTRAS[extra]} and "ffcv-pipeline" not in named


def test_a_checkout_that_is_not_installed_names_itself(monkeypatch):
    monkeypatch.setattr(metadata, "requires", lambda name: metadata.distribution("no-such-package"))
    assert shlex.split(install_command("plot"))[-1] == f"{ROOT}[plot]"


@pytest.mark.parametrize(
    ("missing", "marks", "status"), [("an_extra", "gpu", 0), ("an_extra", "not gpu", 2), ("tests.absent", "gpu", 2)]
)
def test_the_gpu_tests_are_collected_without_extras(tmp_path, missing, marks, status):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "test_other.py").write_text(f"import {missing}\n")
    (tmp_path / "test_gpu.py").write_text("import pytest\n@pytest.mark.gpu\ndef test_it(): ...\n")
    command = [sys.executable, "-m", "pytest", "--collect-only", "-m", marks]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status, done.stdout
