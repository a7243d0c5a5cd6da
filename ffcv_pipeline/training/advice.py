"""Warnings about a run that works but is probably not what the user wants. Each is given once."""

import math

from .config import Config, is_own_code
from .config.schedules import warm_up_epochs
from .datasets import Datasets
from .messages import say, warn
from .model.card import card_beside, differences
from .model.classes import match_or_none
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
        if has_other_classes(config, datasets):
            warn("The starting weights have other class names, so their head must relearn.")
    if changed:
        listed = "; ".join(f"{name} was {then} and is now {now}" for name, (then, now) in changed.items())
        warn(f"These settings differ from the model.json beside the weights, so their accuracy will too: {listed}.")


def has_other_classes(config: Config, datasets: Datasets) -> bool:
    """Whether the starting weights are from a run with as many classes, but not the same ones."""
    theirs, ours = (card_beside(config.model.weights) or {}).get("class_names"), datasets.class_names
    return bool(theirs and ours and len(theirs) == len(ours) and match_or_none(ours, theirs) is None)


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


def why_at_chance(config: Config, datasets: Datasets, state: RunState) -> str | None:
    """What shows that the final weights do no better than guessing, if anything does."""
    last, chance = state.log[-1], datasets.chance
    if last["top_1"] is not None and datasets.val_samples:
        standard_error = math.sqrt(chance * (1 - chance) / datasets.val_samples)
        if last["top_1"] <= chance + standard_error:
            return f"top-1 is {last['top_1']:.1%}, and always guessing the most common class gives {chance:.1%}"
    elif config.training.loss == "cross_entropy" and last["train_loss"] > 0.98 * (
        even := math.log(datasets.num_classes)
    ):
        return f"the training loss is {last['train_loss']:.3f}, and giving all classes the same chance has {even:.3f}"
    return None


def explain_chance(config: Config, steps: int, has_new_head: bool) -> None:
    causes = [f"too few steps (there were {steps:,}; raise training.epochs, or lower training.global_batch_size)"]
    rate = f"lr.lr is {config.lr.lr:g}" + (f", lr.new_head_ratio {config.lr.new_head_ratio:g}" if has_new_head else "")
    causes.append(f"a learning rate that is too low or too high ({rate})")
    if not config.has_starting_weights:
        causes.append("too few images to learn from scratch (use --config-file finetune)")
    causes.append("labels that do not fit the images (look at them with ffcv-pipeline preview)")
    warn("The model is no better than guessing. Likely causes:" + "".join(f"\n  - {cause}" for cause in causes))


def _warn_once(state: RunState, topic: str, text: str) -> None:
    if topic not in state.warnings_given:
        state.warnings_given.append(topic)
        warn(text)
