"""Small datasets, and the command line run in this process or in real ones."""

import contextlib
import io
import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import psutil
import torch
from PIL import Image

from ffcv_pipeline.cli import main
from ffcv_pipeline.fields import IntField, RGBImageField
from ffcv_pipeline.presets import imagenet_loader
from ffcv_pipeline.writer import DatasetWriter
from tests.support.processes import Python
from tests.training import tiny

ROOT = Path(__file__).parents[2]
CLASSES = ["red", "green", "blue", "yellow", "cyan", "magenta"]
_COLOURS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1]])
FORKING = [sys.executable, "-m", "tests.training.forking"]
TINY_COMMAND = [*FORKING, "tests.training.tiny"]
STEPS = 4  # An epoch of 50 images has four steps of 12, and drops two.
SETTINGS = {
    "model.arch": "tiny",
    "resolution.min_res": 32,
    "resolution.max_res": 32,
    "data.num_workers": 1,
    "lr.lr": 0.1,
    "lr.lr_peak_epoch": 1,
    "training.epochs": 3,
    "training.batch_size": 12,
    "validation.batch_size": 5,
    "validation.resolution": 32,
    "logging.run_name": "run",
}


def _tinted(count: int, seed: int, classes: int) -> Iterator[np.ndarray]:
    """Noisy images whose tint tells their class. Their left side is darker, so that a flip matters."""
    random = np.random.default_rng(seed)
    for index in range(count):
        pixels = random.integers(0, 100, (40, 48, 3)) + 70 * _COLOURS[index % classes] + np.arange(48)[:, None]
        yield pixels.astype(np.uint8)


def write_colour_folder(folder: Path, count: int, seed: int, classes: list[str] = CLASSES, suffix: str = "jpg") -> Path:
    for index, pixels in enumerate(_tinted(count, seed, len(classes))):
        (folder / classes[index % len(classes)]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / classes[index % len(classes)] / f"{index}.{suffix}")
    return folder


def write_colours(
    path: Path, count: int, seed: int, class_names: list[str] | None = CLASSES, offset: int = 0, rotate: int = 0
) -> Path:
    samples = [(pixels, (index + rotate) % 6 + offset) for index, pixels in enumerate(_tinted(count, seed, 6))]
    fields = {"image": RGBImageField(write_mode="raw"), "label": IntField()}
    DatasetWriter(path, fields, num_workers=1, class_names=class_names).from_indexed_dataset(samples)
    return path


class Result(NamedTuple):
    status: int
    out: str
    err: str


def cli(*arguments: object) -> Result:
    """Run the command in this process, on the CPU. An exception that would print a traceback fails the test."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["ffcv-pipeline", *map(str, arguments)]),
        mock.patch("torch.cuda.is_available", return_value=False),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as exit:
            return Result(exit.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("The command did not exit")


class Trainer:
    """Runs in one folder. Settings are keywords, with `__` for the dot."""

    def __init__(self, data: Path, folder: Path) -> None:
        self.train_file, self.val_file, self.folder = data / "train.ffcv", data / "val.ffcv", folder

    def arguments(self, **changes: object) -> list[str]:
        paths = {
            "data.train_dataset": self.train_file,
            "data.val_dataset": self.val_file,
            "logging.folder": self.folder,
        }
        settings = SETTINGS | paths | {name.replace("__", "."): value for name, value in changes.items()}
        return ["train", *(f"--{name}={value}" for name, value in settings.items())]

    def attempt(self, **changes: object) -> Result:
        return cli(*self.arguments(**changes))

    def run(self, **changes: object) -> Result:
        result = self.attempt(**changes)
        assert result.status == 0, result.err
        return result

    def refusal(self, **changes: object) -> str:
        result = self.attempt(**changes)
        assert result.status == 1, result
        return result.err[result.err.index("error: ") :]

    def fault(self, call: int, signal: str = "SIGTERM", rank: int | str = 0) -> dict[str, str]:
        """The environment in which `tiny` strikes."""
        return {"TINY_FAULT": f"{rank} {call} {signal} {self.folder.parent / f'struck-{signal}-{call}'}"}

    def interrupt(self, call: int, **changes: object) -> Result:
        with mock.patch.dict(os.environ, self.fault(call)):
            result = self.attempt(**changes)
        assert result.status == 143, result
        return result

    def log(self, name: str = "run") -> list[dict[str, Any]]:
        return [json.loads(line) for line in (self.folder / name / "log").read_text().splitlines()]

    def metrics(self, name: str = "run") -> list[tuple]:
        """The log without its timings."""
        keys = ("epoch", "step", "resolution", "current_lr", "train_loss", "top_1", "top_5", "val_loss")
        return [tuple(line[key] for key in keys) for line in self.log(name)]

    def weights(self, name: str = "run", file: str = "final_weights.pt") -> dict[str, torch.Tensor]:
        return torch.load(self.folder / name / file, weights_only=True)

    @torch.no_grad()
    def scores(self, model: torch.nn.Module, flip: bool = True) -> tuple[float, float, float]:
        """Top-1, top-5 and loss on the validation file, the plain way."""
        [(images, labels)] = imagenet_loader(self.val_file, train=False, batch_size=1000, resolution=32, device="cpu")
        logits = (model.eval()(images) + model(images.flip(3))) / 2 if flip else model.eval()(images)
        place = (logits > logits.gather(1, labels[:, None])).sum(1)
        loss = torch.nn.functional.cross_entropy(logits, labels)
        return (place < 1).double().mean().item(), (place < 5).double().mean().item(), loss.item()


def tiny_with(weights: dict[str, torch.Tensor]) -> torch.nn.Module:
    model = (tiny.tiny if "norm.weight" in weights else tiny.tiny_plain)(len(weights["fc.bias"]))
    model.load_state_dict(weights)
    return model


def assert_identical(ours: dict[str, torch.Tensor], theirs: dict[str, torch.Tensor]) -> None:
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def torchrun(port: int, *options: str, is_host: bool = True) -> list[str]:
    """The start of a command that runs torchrun, on loopback."""
    timing = f"is_host={int(is_host)},last_call_timeout=8,keep_alive_interval=1,keep_alive_max_attempt=6"
    rendezvous = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-id=7", f"--rdzv-conf={timing}"]
    return [*FORKING, "torch.distributed.run", "--local-addr=127.0.0.1", *rendezvous, *options]


@contextlib.contextmanager
def started(command: list[str], environment: dict[str, str] | None = None) -> Iterator[Any]:
    """A process with its two streams merged. It and its descendants are gone afterwards, whatever happens."""
    fixed = {
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    environment = os.environ | fixed | (environment or {})
    if command[0] == sys.executable:
        process = Python(*command[1:], cwd=ROOT, env=environment, merge_streams=True)
    else:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(command, cwd=ROOT, env=environment, text=True, **pipes)
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()


def finish_as_ranks(command: list[str], count: int, environment: dict[str, str]) -> tuple[int, str]:
    """Run it with the variables that torchrun gives each rank. Returns the worst status, and all the output."""
    group = environment | {"WORLD_SIZE": str(count), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    with contextlib.ExitStack() as stack:
        ranks = [stack.enter_context(started(command, group | {"RANK": str(rank)})) for rank in range(count)]
        output = "".join(rank.communicate()[0] for rank in ranks)
    return max((rank.returncode for rank in ranks), key=abs), output


def finish(command: list[str], environment: dict[str, str] | None = None) -> tuple[int, str]:
    with started(command, environment) as process:
        output = process.communicate()[0]
    return process.returncode, output


def read_until(process: subprocess.Popen, text: str) -> str:
    output = ""
    for line in process.stdout:
        output += line
        if text in line:
            return output
    raise AssertionError(f"The process ended without saying {text!r}:\n{output}")
