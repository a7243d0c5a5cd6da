"""Mixup (Zhang et al., 2018), what it shares with CutMix, and soft labels.

Each mix has a stage for the images and one for the labels, which make the same random draws.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import PipelineError
from ..format.column import Column
from ..kernels.augment.blend import mix
from ..pipeline import State, arguments, dtypes
from ..pipeline.context import Context
from ..pipeline.draws import Draws
from ..pipeline.stage import Stage
from ..pipeline.state import require_array, require_image, require_numbers
from ..pipeline.steps import BatchStep, KernelStep, Step

__all__ = ["ImageMixup", "LabelMixup", "MixupToOneHot"]

# Without an image stage, the box's share is taken from an image so large that rounding does not matter.
_UNKNOWN_SIZE = (2**20, 2**20)
_MIXED = "mixes two images. Leave that stage out, or this field, by giving None as its pipeline"


class Mixture(NamedTuple):
    """For each sample: its partner replaces it in the box, and has `share` of the weight elsewhere."""

    share: np.ndarray
    top: np.ndarray
    left: np.ndarray
    height: np.ndarray
    width: np.ndarray


class MixSettings(NamedTuple):
    """An alpha of 0 rules that kind of mix out."""

    same_lambda: bool
    mixup_alpha: float = 0.0
    cutmix_alpha: float = 0.0
    cutmix_prob: float = 0.5

    def draw(self, draws: Draws, count: int, size: Sequence[int]) -> Mixture:
        """The random numbers do not depend on the image's size, so views of different sizes lose the same part."""
        mixture = Mixture(np.zeros(count), *np.zeros((4, count), np.int64))
        random, drawn = draws.shared("mix"), 1 if self.same_lambda else count
        prefers_cutmix = random.random_sample() < self.cutmix_prob
        if self.cutmix_alpha and (prefers_cutmix or not self.mixup_alpha):
            lengths = np.array(size)[:, None]
            reach = (np.sqrt(1 - random.beta(self.cutmix_alpha, self.cutmix_alpha, drawn)) / 2 * lengths).astype(int)
            centre = (random.random_sample((2, drawn)) * lengths).astype(int)
            start, end = np.maximum(centre - reach, 0), np.minimum(centre + reach, lengths)
            (mixture.top[:], mixture.left[:]), (mixture.height[:], mixture.width[:]) = start, end - start
        elif self.mixup_alpha:
            mixture.share[:] = 1 - random.beta(self.mixup_alpha, self.mixup_alpha, drawn)
        return mixture


def partners(ids: np.ndarray) -> np.ndarray:
    """For each slot of a batch, that of its partner: the slot before it, and for the first the last.

    Repeats of one sample in a row take their partners from the run before theirs, a different one each if there are
    enough. Only a batch that holds nothing else mixes a sample with itself.
    """
    slots, starts = np.arange(len(ids)), np.flatnonzero(ids != np.roll(ids, 1))
    if not len(starts):
        return np.roll(slots, 1)
    run = np.searchsorted(starts, slots, "right") - 1  # -1 is the last run, which wraps around the batch's end.
    offset, length_before = (slots - starts[run]) % len(ids), (starts[run] - starts[run - 1]) % len(ids)
    return (starts[run] - 1 - offset % length_before) % len(ids)


class _MixedImages(NamedTuple):
    """What an image stage tells the label stages."""

    stage_name: str
    settings: MixSettings
    size: Sequence[int]


class Mixer(Stage):
    mixes_samples = True

    @abstractmethod
    def _settings(self) -> MixSettings:
        """From the attributes as they are now. Raises ConfigError if one is wrong."""


class ImageMixer(Mixer):
    """Each sample is mixed with the one that `partners` gives it."""

    def bind(self, state: State, column: Column) -> Step:
        settings = self._settings()
        if settings.cutmix_alpha:
            require_image(state, rgb=False)
        require_numbers(state)
        shared = _MixedImages(type(self).__name__, settings, state.shape[:2])
        if np.dtype(state.dtype) in (np.uint8, np.float32) or not settings.mixup_alpha:
            return KernelStep(
                state, mix, partial(_draw_mixtures, settings), mixes_samples=True, shared=shared, hides_motion=_MIXED
            )
        return BatchStep(
            replace(state, jit_mode=True), partial(_mix_with_numpy, settings), shared=shared, hides_motion=_MIXED
        )


def _draw_mixtures(settings: MixSettings, parameters: np.ndarray, context: Context) -> None:
    batch = context.batch
    assert batch is not None
    parameters["partner"] = batch.ctypes.data + partners(context.ids) * batch[:1].nbytes
    parameters["is_float"] = batch.dtype == np.float32
    for name, values in settings.draw(context.draws, len(batch), batch.shape[1:3])._asdict().items():
        parameters[name] = values


def _mix_with_numpy(settings: MixSettings, batch: np.ndarray, context: Context) -> np.ndarray:
    mixed, mixture = np.empty_like(batch), settings.draw(context.draws, len(batch), batch.shape[1:3])
    for slot, (other, share, top, left, height, width) in enumerate(zip(partners(context.ids), *mixture, strict=True)):
        values = batch[slot] * (1 - share) + batch[other] * share if share else batch[slot]
        mixed[slot] = np.rint(values) if share and batch.dtype.kind != "f" else values
        if height:
            box = slice(top, top + height), slice(left, left + width)
            mixed[slot][box] = batch[other][box]
    return mixed


class LabelMixer(Mixer):
    """Gives float32 rows of the sample's label, its partner's, and the sample's own weight."""

    fills_memory = False

    def bind(self, state: State, column: Column) -> Step:
        require_array(state)
        if np.prod(state.shape) != 1:
            raise PipelineError(f"it works on one label a sample, but gets shape {tuple(state.shape)}")
        settings, output = self._settings(), replace(state, jit_mode=True, shape=(3,), dtype=np.dtype(np.float32))

        def rebind(all_shared: Sequence[object]) -> Step:
            return BatchStep(output, partial(_mix_labels, settings, _image_size(settings, all_shared)), is_view=True)

        return replace(rebind(()), rebind=rebind)


def _image_size(settings: MixSettings, all_shared: Sequence[object]) -> Sequence[int]:
    """CutMix's weight is a share of the pixels, so it depends on the image's size."""
    mixers = [one for one in all_shared if isinstance(one, _MixedImages)]
    matching = [mixer for mixer in mixers if mixer.settings == settings]
    if mixers and not matching:
        raise PipelineError(
            f"it would not describe what {mixers[0].stage_name} does to the images. Use the two stages of one pair, "
            "with the same arguments"
        )
    return matching[0].size if matching and settings.cutmix_alpha else _UNKNOWN_SIZE


def _mix_labels(settings: MixSettings, image_size: Sequence[int], batch: np.ndarray, context: Context) -> np.ndarray:
    labels, mixture = batch.reshape(len(batch)), settings.draw(context.draws, len(batch), image_size)
    weights = 1 - mixture.share - mixture.height * mixture.width / np.prod(image_size)
    return np.stack([labels, labels[partners(context.ids)], weights], axis=1).astype(np.float32)


class _Mixup(Mixer):
    def __init__(self, alpha: float, same_lambda: bool) -> None:
        self.alpha, self.same_lambda = alpha, same_lambda
        self._settings()

    def _settings(self) -> MixSettings:
        return MixSettings(bool(self.same_lambda), mixup_alpha=arguments.number(self, "alpha", self.alpha))


class ImageMixup(_Mixup, ImageMixer):
    """`lam * x[i] + (1 - lam) * x[i - 1]`, with `lam` from Beta(alpha, alpha). An `alpha` of 0 mixes nothing.

    Where i - 1 is a repeat of the same sample, an earlier sample takes its place.

    Args:
        same_lambda: One `lam` for the batch, rather than one for each sample.
    """


class LabelMixup(_Mixup, LabelMixer):
    """For an ImageMixup with the same `alpha` and `same_lambda`: float32 rows of label i, label i - 1 and `lam`."""


class MixupToOneHot(Stage):
    """From the rows of LabelMixup or LabelCutMix to soft labels of shape (batch, `num_classes`)."""

    fills_memory = False

    def __init__(self, num_classes: int) -> None:
        self.num_classes = arguments.whole_number(self, "num_classes", num_classes, 1)

    def bind(self, state: State, column: Column) -> Step:
        if not state.is_guess and (tuple(state.shape) != (3,) or not dtypes.as_torch(state.dtype).is_floating_point):
            raise PipelineError(
                f"it works on rows of two labels and a weight, but gets {state.dtype} of shape {tuple(state.shape)}. "
                "Put LabelMixup or LabelCutMix before it"
            )
        return BatchStep(replace(state, shape=(self.num_classes,)), partial(_soft_labels, self.num_classes))


def _soft_labels(num_classes: int, batch: Any, context: Context) -> Any:
    rows = torch.tensor(batch) if isinstance(batch, np.ndarray) else batch
    labels, weights = rows[:, :2].long(), rows[:, 2:]
    # On a GPU this check would make the host wait. There, torch's own check in scatter_add_ fails instead.
    if labels.device.type == "cpu" and len(strays := labels[(labels < 0) | (labels >= num_classes)]):
        raise PipelineError(
            f"there is a label {int(strays[0])}, but with num_classes={num_classes} labels must lie from 0 to "
            f"{num_classes - 1}"
        )
    soft = rows.new_zeros((len(rows), num_classes))
    soft.scatter_add_(1, labels, torch.cat([weights, 1 - weights], dim=1))
    return soft.numpy() if isinstance(batch, np.ndarray) else soft
