"""Accuracy over the validation file, each image counted once."""

import time
from typing import NamedTuple

import torch
from torch import nn

from .._progress import Progress
from ..loader import Loader
from .learner import Learner
from .ranks import Ranks
from .stopping import Stopped, StopRequest


class Scores(NamedTuple):
    top_1: float
    top_5: float
    val_loss: float
    val_time: float


def validate(learner: Learner, loader: Loader, ranks: Ranks, stop: StopRequest, *, flip: bool) -> Scores:
    """The ranks may have different numbers of batches, so they exchange nothing until all are through."""
    started = time.perf_counter()
    ranks.share_buffers(learner.model)
    sums = torch.zeros(3, dtype=torch.float64, device=ranks.device)
    seen = cut_short_by = 0
    with Progress("validation", len(loader), enabled=ranks.is_main) as bar:
        for images, labels in loader:
            if cut_short_by := stop.signal_number:
                break
            logits = learner.predict(images)
            if flip:
                logits = (logits + learner.predict(images.flip(3))) / 2
            hits = logits.topk(min(5, logits.shape[1])).indices == labels[:, None]
            loss = nn.functional.cross_entropy(logits, labels, reduction="sum")
            sums += torch.stack([hits[:, 0].sum().double(), hits.sum().double(), loss.double()])
            seen += len(labels)
            bar.advance()
    table = ranks.gather(*sums, seen, cut_short_by)
    if signal_number := int(table[:, 4].max()):
        raise Stopped(signal_number)
    top_1, top_5, val_loss = (table[:, :3].sum(0) / table[:, 3].sum()).tolist()
    return Scores(top_1, top_5, val_loss, time.perf_counter() - started)
