"""Training on several ranks for a caller of `train`, which may be a script, a thread or a notebook.

The caller's process starts this module as a launcher, and that starts it again as each rank. So the caller's script is
never run twice, and its signals and environment stay its own. They talk through files in a private folder.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import cloudpickle
import torch
from torch import nn

from .. import errors
from .._utils.display import Display
from .._utils.machine import translate_resource_errors
from . import advice, loop
from .config import Config
from .distributed.launch import start_ranks
from .distributed.stopping import Stopped
from .messages import first_line, under_launcher
from .model.architectures import import_factory
from .model.layers import add_blurpool, has_blurpool
from .model.weights import read_weights
from .run.folder import FINAL_WEIGHTS, Run, write_json
from .run.log import Line

_MODULE = "ffcv_pipeline.training.job"
_CONFIG, _OBJECTS, _LINES, _OUTPUT, _RESULT = "config.json", "objects.pt", "lines", "output", "result.json"
_POLL_SECONDS = 0.1


def run_job(config: Config, ranks: int, model: nn.Module | None, on_epoch: Callable[[Line], object] | None) -> Run:
    """The caller's side. Whatever interrupts it, the ranks save and end before it returns."""
    with tempfile.TemporaryDirectory(prefix="ffcv-pipeline-") as name:
        scratch = Path(name)
        (scratch / _CONFIG).write_text(config.model_dump_json(), encoding="utf-8")
        _send_objects(scratch / _OBJECTS, config, model)
        status = _follow(scratch, ranks, on_epoch)
        if failures := sorted(scratch.glob("error-*.json"), key=lambda path: path.stat().st_mtime_ns):
            kind, message = json.loads(failures[0].read_bytes())
            raise getattr(errors, kind, errors.Error)(message)
        if status - 128 in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            raise Stopped(status - 128)
        if status:
            raise errors.Error(f"The ranks ended with status {status}. Their output says why.")
        folder, log = json.loads((scratch / _RESULT).read_bytes())
    if model is not None and not config.training.eval_only:
        weights = read_weights(Path(folder, FINAL_WEIGHTS))
        if has_blurpool(weights):
            add_blurpool(model)
        model.load_state_dict(weights)
        model.eval()
    return Run(Path(folder), log)


def _send_objects(path: Path, config: Config, model: nn.Module | None) -> None:
    """The ranks cannot import what a script or a notebook defines, so cloudpickle sends its code along."""
    module, _, name = config.model.arch.partition(":")
    name = name.partition(".")[0]
    in_main = {name: import_factory(f"{module}:{name}")} if module == "__main__" else {}
    try:
        torch.save((model, in_main), path, pickle_module=cloudpickle)
    except Exception as error:  # An object can refuse to be pickled in any way.
        raise errors.ConfigError(
            f"The model cannot be sent to the ranks ({first_line(error)}). Name a function that makes it in "
            "model.arch, as package.module:factory, or start this script with torchrun."
        ) from error


def _follow(scratch: Path, ranks: int, on_epoch: Callable[[Line], object] | None) -> int:
    """Pass on the job's lines until it ends, and its output too unless that goes straight to a terminal."""
    command = [sys.executable, "-u", "-m", _MODULE, str(scratch), str(ranks)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path)}
    display = Display(sys.stdout)
    (scratch / _LINES).touch()
    with (
        (scratch / _OUTPUT).open("ab") as sink,
        (scratch / _OUTPUT).open(errors="replace") as output,
        (scratch / _LINES).open() as lines,
    ):
        stream = None if display.isatty() else sink
        job = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stream, stderr=stream, env=environment)
        try:
            pending, is_running = "", True
            while is_running:
                time.sleep(_POLL_SECONDS)
                is_running = job.poll() is None
                display.write(output.read())
                *whole, pending = (pending + lines.read()).split("\n")
                for line in whole:
                    if on_epoch:
                        on_epoch(json.loads(line))
        finally:
            job.communicate()  # This closes its input, which asks it to stop.
            display.write(output.read())
    return job.returncode


def _stop_when_input_closes() -> None:
    """That also happens when the caller is killed."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _run_rank(scratch: Path, config: Config) -> int:
    def send(line: Line) -> None:
        with suppress(FileNotFoundError), (scratch / _LINES).open("a") as file:  # The caller may have gone.
            file.write(json.dumps(line) + "\n")

    # The caller's own process has just written this, in a folder that nobody else can enter.
    model, in_main = torch.load(scratch / _OBJECTS, "cpu", weights_only=False)
    vars(sys.modules["__main__"]).update(in_main)
    advice.review_config(config)
    try:
        with translate_resource_errors("training"):
            run = loop.train(config, model, send)
    except Stopped as stopped:
        return stopped.exit_status
    if os.environ["RANK"] == "0":
        write_json(scratch / _RESULT, [str(run.folder), run.log])
    return 0


def main() -> int:
    scratch = Path(sys.argv[1])
    config = Config.model_validate_json((scratch / _CONFIG).read_bytes())
    try:
        if under_launcher():
            return _run_rank(scratch, config)
        threading.Thread(target=_stop_when_input_closes, daemon=True).start()
        return start_ranks(config, int(sys.argv[2]), ["-m", _MODULE, str(scratch)])
    except Exception as error:
        message = str(error) if isinstance(error, errors.Error) else f"A rank failed:\n{traceback.format_exc()}"
        write_json(scratch / f"error-{os.getpid()}.json", [type(error).__name__, message])
        return 1


if __name__ == "__main__":
    # Through an import, so that nothing which the caller's `__main__` defines can replace a name in this module.
    sys.exit(import_module(_MODULE).main())
