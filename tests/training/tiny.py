"""Models that train in milliseconds, registered with torchvision, and the command line with them in it.

`python -m tests.training.tiny train ...` is `ffcv-pipeline train ...`. To interrupt a run at an exact point, set
TINY_FAULT to `RANK CALL SIGNAL MARKER`: that rank (or *) signals itself in that training forward pass, unless the file
MARKER shows that it has done so before. The signal NODE kills its launcher too.
"""

import os
import signal
from pathlib import Path

import torch
from torch import nn
from torchvision.models._api import register_model

from ffcv_pipeline.cli import main


class Tiny(nn.Module):
    def __init__(self, num_classes: int, *, plain: bool) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, 3, stride=2)
        self.norm = nn.Identity() if plain else nn.BatchNorm2d(16)
        self.conv2 = nn.Conv2d(16, 8, 3, stride=2)
        self.dropout = nn.Dropout(0 if plain else 0.2)
        self.fc = nn.Linear(8, num_classes)
        self.calls = 0

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if self.training and "TINY_FAULT" in os.environ:
            self.calls += 1
            _strike(self.calls)
        return self.fc(self.dropout(self.conv2(self.norm(self.conv1(images)).relu()).mean((2, 3))))


def _strike(calls: int) -> None:
    rank, call, name, marker = os.environ["TINY_FAULT"].split(maxsplit=3)
    if rank in ("*", os.environ.get("RANK", "0")) and calls == int(call) and not Path(marker).exists():
        Path(marker).touch()
        if name == "NODE":
            os.kill(os.getppid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL if name == "NODE" else signal.Signals[name])


def tiny(num_classes: int = 6) -> Tiny:
    """With batch norm and dropout."""
    return Tiny(num_classes, plain=False)


def tiny_plain(num_classes: int = 6) -> Tiny:
    """Without them, so that a step's result does not depend on how its batch is split."""
    return Tiny(num_classes, plain=True)


for builder in (tiny, tiny_plain):
    builder.__module__ = "torchvision.models.tiny"
    register_model()(builder)

if __name__ == "__main__":
    main()
