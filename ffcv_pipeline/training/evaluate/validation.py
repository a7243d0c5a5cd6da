"""Accuracy over the validation set, each image counted once."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn

from ..._utils.progress import Progress
from ...loader import Loader
from ..distributed.ranks import Ranks
from ..distributed.stopping import Stopped, StopRequest
from ..step.learner import Predictor
from .predictions import NO_LABEL, Predictions


class Scores(NamedTuple):
    top_1: float
    top_5: float
    val_loss: float
    val_time: float


def validate(
    predictor: Predictor,
    loader: Loader,
    ranks: Ranks,
    stop: StopRequest,
    *,
    flip: bool,
    outputs: Sequence[int] = (),
    predictions: Predictions | None = None,
) -> Scores:
    """The ranks may have different numbers of batches, so they exchange nothing until all are through.

    Args:
        outputs: The model's output for each of the dataset's labels, if those are not the same numbers.
        predictions: Collects what the model makes of each image.
    """

    def sum_up() -> list[float]:
        """This rank's hits at 1 and at 5, its loss, its images, and the signal that cut it short."""
        sums = torch.zeros(3, dtype=torch.float64, device=ranks.device)
        renumbered = torch.tensor(outputs, device=ranks.device)
        seen = cut_short_by = 0
        loader.set_epoch(0)
        with Progress("validation", len(loader), enabled=ranks.is_main) as bar:
            for images, *labelled, ids in loader:
                if cut_short_by := stop.signal_number:
                    break
                logits = predictor.predict(images)
                if flip:
                    logits = (logits + predictor.predict(images.flip(3))) / 2
                guesses = logits.topk(min(5, logits.shape[1])).indices
                if labelled:
                    labels = renumbered[labelled[0]] if outputs else labelled[0]
                    hits = guesses == labels[:, None]
                    loss = nn.functional.cross_entropy(logits, labels, reduction="sum")
                    sums += torch.stack([hits[:, 0].sum().double(), hits.sum().double(), loss.double()])
                else:
                    labels = torch.full_like(guesses[:, 0], NO_LABEL)
                if predictions:
                    predictions.add(torch.as_tensor(ids), labels, logits, guesses)
                seen += len(labels)
                bar.advance()
        return [*sums.tolist(), seen, cut_short_by]

    started = time.perf_counter()
    ranks.broadcast_buffers(predictor.model)
    table = ranks.gather(*predictor.run_validation(sum_up))
    if signal_number := int(table[:, 4].max()):
        raise Stopped(signal_number)
    top_1, top_5, val_loss = (table[:, :3].sum(0) / table[:, 3].sum()).tolist()
    return Scores(top_1, top_5, val_loss, time.perf_counter() - started)
