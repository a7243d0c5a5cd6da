"""The learning rate and the resolution as functions of time."""

import math

from ...presets import ProgressiveResolution
from .keys import Config, LrSection


def resolution(config: Config, epoch: int) -> int:
    ramp = config.resolution
    return ProgressiveResolution(ramp.min_res, ramp.max_res, ramp.start_ramp, ramp.end_ramp)(epoch)


def learning_rate(config: Config, time: float, drops: int = 0) -> float:
    """The head's rate after `time` epochs, and after `drops` plateaus."""
    lr, epochs = config.lr, config.training.epochs
    warm_up = warm_up_epochs(lr)
    warm_up_factor = min(lr.warmup_start + (1 - lr.warmup_start) * time / warm_up, 1) if warm_up else 1
    share_done = (time - warm_up) / (epochs - warm_up) if time > warm_up else 0
    match lr.lr_schedule_type:
        case "cyclic":
            decay = 1 - share_done
        case "cosine":
            decay = (1 + math.cos(math.pi * share_done)) / 2
        case "step":
            epoch, within = divmod(time, 1)
            now, then = (lr.step_ratio ** (e // lr.step_length) if e < epochs else 0 for e in (epoch, epoch + 1))
            decay = now + (then - now) * within
        case "plateau":
            decay = lr.step_ratio**drops
        case "constant":
            decay = 1
    floor = lr.min_lr / lr.lr if lr.min_lr else 0
    decay = floor + (1 - floor) * decay if lr.lr_schedule_type in ("cyclic", "cosine") else max(decay, floor)
    return lr.lr * warm_up_factor * decay


def warm_up_epochs(lr: LrSection) -> float:
    return lr.lr_peak_epoch if lr.lr_schedule_type == "cyclic" else lr.warmup_epochs
