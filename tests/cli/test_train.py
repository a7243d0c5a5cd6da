"""The commands' surface. What training does is tested in tests/training."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "arguments, status", [("train --help", 0), ("export --help", 0), ("demo --help", 0), ("train --lr.rl=1", 1)]
)
def test_help_and_typing_mistakes_do_not_wait_for_torch(arguments, status):
    command = [sys.executable, "-X", "importtime", "-m", "ffcv_pipeline", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == status and "Traceback" not in result.stderr
    assert "typer" in result.stderr and "torch" not in result.stderr
