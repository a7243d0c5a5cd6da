"""Warnings about a run that works but is probably not what the user wants. Each is given once."""

from .config import Config, is_own_code
from .config.schedules import warm_up_epochs
from .data import Datasets
from .messages import say, warn
from .model.card import card_beside, differences
from .run.state import RunState

_MAX_DATA_WAIT = 0.1
_MAX_ACCURACY_DROP = 0.05
_MAX_INITIAL_SHARE = 0.05


def review_config(config: Config) -> None:
    if not config.training.eval_only and warm_up_epochs(config.lr) >= config.training.epochs:
        name = "lr_peak_epoch" if config.lr.lr_schedule_type == "cyclic" else "warmup_epochs"
        warn(
            f"lr.{name} is {warm_up_epochs(config.lr):g} and training.epochs is {config.training.epochs}, "
            "so the run ends while its learning rate is still rising."
        )
    if config.training.freeze_bn and not (config.has_starting_weights or is_own_code(config.model.arch)):
        warn("With training.freeze_bn and no model.weights, batch norm has no statistics and normalises nothing.")
    if config.training.bce_threshold is not None and config.training.loss != "bce":
        warn("training.bce_threshold has no effect without --training.loss=bce.")
    if not config.training.distributed and config.dist.world_size not in (1, "auto"):
        warn(f"dist.world_size={config.dist.world_size} has no effect without --training.distributed=1.")


def review_weights(config: Config, datasets: Datasets) -> None:
    """Compare the run with the model.json beside its starting weights. Fine-tuning is free to change the crops."""
    if datasets.outputs:
        say(f"The dataset numbers its {len(datasets.outputs):,} classes unlike the model, so they are matched by name.")
    if (card := card_beside(config.model.weights)) is None:
        return
    changed = differences(card, config)
    if not config.training.eval_only:
        changed = {name: values for name, values in changed.items() if name in ("data.mean", "data.std")}
        theirs, ours = card["class_names"], datasets.class_names
        if theirs and ours and len(theirs) == len(ours) and theirs != ours:
            warn("The starting weights have other class names, or another order of them, so their head must relearn.")
    if changed:
        listed = "; ".join(f"{name} was {then} and is now {now}" for name, (then, now) in changed.items())
        warn(f"These settings differ from the model.json beside the weights, so their accuracy will too: {listed}.")


def review_average(config: Config, steps_per_epoch: int) -> None:
    training = config.training
    updates = max(training.epochs - training.ema_start_epoch, 0) * steps_per_epoch // training.ema_every
    is_averaged = training.ema_decay and training.ema_start_epoch < training.epochs and not training.eval_only
    if is_averaged and (share := training.ema_decay**updates) > _MAX_INITIAL_SHARE:
        warn(
            f"After the run's {updates:,} updates, {share:.0%} of the average of the weights will still be those "
            "that it started from, and it is the average that is saved. Lower training.ema_decay or training.ema_every."
        )


def review_data_wait(config: Config, state: RunState) -> None:
    if state.tally.data_wait > _MAX_DATA_WAIT:
        dataset = config.data.train_dataset
        _warn_once(
            state,
            "data_wait",
            f"Training spends {state.tally.data_wait:.0%} of its time waiting for batches. To see why, run: "
            f"ffcv-pipeline profile {dataset[0] if isinstance(dataset, list) else dataset}",
        )


def review_start(top_1: float, num_classes: int) -> None:
    """For weights that came with their head."""
    if num_classes >= 10 and top_1 < 2 / num_classes:
        warn(
            f"The starting weights are no better than chance on this data ({top_1:.1%}). "
            "Its labels probably number the classes differently from the data that they were trained on."
        )


def review_accuracy(config: Config, state: RunState, top_1: float) -> None:
    if not state.log or state.log[0]["epoch"] != -1 or state.log[0]["top_1"] - top_1 < _MAX_ACCURACY_DROP - 1e-9:
        return
    causes = [f"too high a learning rate (lr.lr is {config.lr.lr:g}; try a tenth of it, or lower lr.backbone_ratio)"]
    if not config.training.freeze_bn:
        causes.append("batch-norm statistics that drift on small or unfamiliar batches (set training.freeze_bn=1)")
    causes.append(
        f"preprocessing unlike the weights' own (training crops end at {config.resolution.max_res} px, validation "
        f"is at {config.validation.resolution} px, and data.interpolation is {config.data.interpolation})"
    )
    _warn_once(
        state,
        "accuracy",
        f"Top-1 has fallen from {state.log[0]['top_1']:.1%} with the starting weights to {top_1:.1%}. Likely causes:\n"
        + "".join(f"  - {cause}\n" for cause in causes)
        + "The recipe `finetune` avoids these, and best_weights.pt keeps the best weights so far.",
    )


def _warn_once(state: RunState, topic: str, text: str) -> None:
    if topic not in state.warnings_given:
        state.warnings_given.append(topic)
        warn(text)
