"""Scoring saved weights on a dataset, as the run that made them did, or predicting the classes of unlabelled images."""

import json
import math
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch.distributed as dist

from ..._utils.display import Display
from ..._utils.machine import translate_resource_errors
from ...errors import ConfigError
from .. import advice
from ..config import Config
from ..config.files import Assignment, build_config, parse_arguments
from ..data import build_val_loader
from ..datasets import VAL, Datasets, inspect_datasets, shown
from ..distributed.launch import as_rank, ranks_to_start, start_ranks
from ..distributed.ranks import Ranks, join_ranks
from ..distributed.stopping import Stopped, StopRequest, handlers_restored
from ..messages import say, warn
from ..model.card import ask_for_factory, card_beside, read_card, settings_of_run, weights_in
from ..model.checks import check_model
from ..model.weights import starting_model
from ..model_defaults import with_model_defaults
from ..run.folder import MODEL_CARD
from ..step.learner import Predictor
from .predictions import Predictions, check_csv_path, describe_classes, write_csv
from .validation import validate

_DEFAULT_CSV = Path("predictions.csv")


def evaluation_config(source: str, files: list[str], settings: Sequence[str], arch: str | None, best: bool) -> Config:
    """What `training.eval_only` would be given. `source` is a run folder or anything that `model.weights` takes."""
    if (folder := Path(source).expanduser()).is_dir():
        read_card(folder)
        source = str(weights_in(folder, best=best))
    elif best:
        raise ConfigError(f"--best chooses among the weights of a run folder, and {source} is not a folder.")
    elif not (folder.exists() or source.startswith("hf-hub:")):
        raise ConfigError(f"There is no run folder or file of weights at {source}. Check the path.")
    values: dict[str, Any] = {"model.weights": source, "training.eval_only": True}
    values |= {"data.val_dataset": files[0] if len(files) == 1 else files} | ({"model.arch": arch} if arch else {})
    given = [*parse_arguments(settings), *(Assignment(name, value, "command line") for name, value in values.items())]
    config = build_config(given)
    if config.is_set("dist.world_size"):
        config = config.with_values({"training.distributed": True})
    card = card_beside(config.model.weights)
    if not config.is_set("model.arch"):
        if card is None:
            raise ConfigError(
                f"There is no {MODEL_CARD} beside {source} to say what model it is for. Pass --arch, such as "
                "--arch=resnet50, and any preprocessing, such as --validation.resolution=256."
            )
        ask_for_factory(card, "--arch")
    return with_model_defaults(config)


def evaluate(
    config: Config, command: Sequence[str], *, as_json: bool, csv_path: Path | None, no_labels: bool, **options: Any
) -> int:
    """Report the scores, and return the exit status.

    Any ranks are started with the arguments in `command`. `options` are those of `write`, for images in place.
    """
    if csv_path:
        check_csv_path(csv_path)
    inspect: Callable[[Config], Datasets] = partial(
        inspect_datasets, labelling="ignored" if no_labels else "optional", **options
    )
    with handlers_restored(), translate_resource_errors("validating"):
        if count := ranks_to_start(config, inspect):
            return start_ranks(config, count, ["-m", "ffcv_pipeline", *command])
        try:
            with redirect_stdout(sys.stderr) if as_json else nullcontext(), as_rank(config), join_ranks() as ranks:
                report = _score(config, inspect(config), ranks, csv_path)
        except Stopped as stopped:
            return stopped.exit_status
    if ranks.is_main and as_json:
        Display(sys.stdout).write(json.dumps(report, indent=2) + "\n")
    elif ranks.is_main:
        _show(report)
    return 0


def _score(config: Config, datasets: Datasets, ranks: Ranks, csv_path: Path | None) -> dict[str, Any]:
    if not (datasets.has_labels or csv_path):
        if _DEFAULT_CSV.exists():
            raise ConfigError(
                f"{shown(config.data.val_dataset)} has no labels, so there are only predictions to write, and "
                f"{_DEFAULT_CSV} exists. Name a file with --predictions."
            )
        check_csv_path(csv_path := _DEFAULT_CSV)
    _warn_of_training_images(config)
    advice.review_weights(config, datasets)
    model, _ = starting_model(config, datasets.num_classes)
    check_model(model, config, datasets.num_classes)
    if card_beside(config.model.weights) is None:
        warn(f"There is no {MODEL_CARD} beside the weights, so check the preprocessing that follows against theirs.")
    validation = config.validation
    say(
        f"{config.model.weights} ({config.model.arch}) on {shown(config.data.val_dataset)}: "
        f"{validation.resolution} px, crop ratio {validation.crop_ratio:.4g}, {config.data.interpolation}, "
        f"{'with' if validation.lr_tta else 'no'} flip averaging"
    )
    predictor, predictions = Predictor(model, config, ranks), Predictions()
    loader, outputs = build_val_loader(config, datasets, ranks, predictor.dtype), datasets.outputs
    with StopRequest() as stop:
        scores = validate(
            predictor, loader, ranks, stop, flip=validation.lr_tta, outputs=outputs, predictions=predictions
        )
    parts = [predictions.rows()] * ranks.count
    if ranks.count > 1:
        dist.all_gather_object(parts, predictions.rows())
    rows = Predictions.in_file_order(parts)
    if csv_path and ranks.is_main:
        write_csv(csv_path, rows, datasets.class_names, datasets.splits[VAL].reader.dataset.names)
    measures = {name: value if math.isfinite(value) else None for name, value in scores._asdict().items()}
    about = {"weights": config.flat()["model.weights"], "resolution": validation.resolution, "samples": len(rows)}
    about["predictions"] = csv_path and str(csv_path)
    if not datasets.has_labels:
        return measures | dict.fromkeys(("top_1", "top_5", "val_loss")) | about | {"classes": []}
    return measures | about | {"classes": describe_classes(rows, datasets.class_names)}


def _warn_of_training_images(config: Config) -> None:
    """Of a dataset that the run divided, only the same part is new to the model."""
    run = settings_of_run(config.model.weights)
    with suppress(OSError, TypeError, KeyError):  # The weights need not be from a run.
        fraction = run["data.val_fraction"]
        is_same = os.path.samefile(run["data.train_dataset"], str(config.data.val_dataset))
        if fraction and is_same and fraction != config.data.val_fraction:
            warn(
                f"The run trained on most of these images. To score those it held out, pass --val-fraction={fraction}."
            )


def _show(report: dict[str, Any]) -> None:
    if not report["classes"]:
        say(
            f"Wrote the predictions for {report['samples']:,} images, which have no labels, to {report['predictions']}."
        )
        return
    say("label  images    top-1    top-5  name")
    for entry in report["classes"]:
        name = (entry["name"] or "").replace("\n", "\\n")  # A name must not pass for a line of ours.
        say(f"{entry['label']:5}  {entry['samples']:6,}  {entry['top_1']:7.2%}  {entry['top_5']:7.2%}  {name}".rstrip())
    loss = "not finite" if report["val_loss"] is None else f"{report['val_loss']:.4f}"
    say(f"{report['samples']:,} images: top-1 {report['top_1']:.2%}, top-5 {report['top_5']:.2%}, loss {loss}")
