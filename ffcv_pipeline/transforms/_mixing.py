"""What mixup and CutMix share. Each has an image half and a label half, which make the same draws."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..errors import PipelineError
from ..format.column import Column
from ..kernels.augment.blend import mix
from ..pipeline import State
from ..pipeline.context import Context
from ..pipeline.draws import Draws
from ..pipeline.stage import Stage
from ..pipeline.state import require_array, require_image, require_numbers
from ..pipeline.steps import BatchStep, KernelStep, Step

# A label half that knows of no image takes the box's share from an image so large that rounding does not matter.
_UNKNOWN_SIZE = (2**20, 2**20)
_MIXED = "mixes two images. Leave that stage out, or this field, by giving None as its pipeline"


class Mixture(NamedTuple):
    """For each sample: its partner replaces it in the box, and has `share` of the weight elsewhere."""

    share: np.ndarray
    top: np.ndarray
    left: np.ndarray
    height: np.ndarray
    width: np.ndarray


class Recipe(NamedTuple):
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


class _MixedImages(NamedTuple):
    """What an image half offers to the label halves."""

    stage_name: str
    recipe: Recipe
    size: Sequence[int]


class Half(Stage):
    mixes_samples = True

    @abstractmethod
    def _recipe(self) -> Recipe:
        """From the attributes as they are now. Raises ConfigError if one is wrong."""


class ImageHalf(Half):
    """Sample i is mixed with sample i - 1, and the first with the last."""

    def bind(self, state: State, column: Column) -> Step:
        recipe = self._recipe()
        if recipe.cutmix_alpha:
            require_image(state, rgb=False)
        require_numbers(state)
        offer = _MixedImages(type(self).__name__, recipe, state.shape[:2])
        if np.dtype(state.dtype) in (np.uint8, np.float32) or not recipe.mixup_alpha:
            return KernelStep(
                state, mix, partial(_draw_mixtures, recipe), mixes_samples=True, offer=offer, hides_motion=_MIXED
            )
        return BatchStep(
            replace(state, jit_mode=True), partial(_mix_with_numpy, recipe), offer=offer, hides_motion=_MIXED
        )


def _draw_mixtures(recipe: Recipe, parameters: np.ndarray, context: Context) -> None:
    batch = context.batch
    assert batch is not None
    parameters["partner"] = batch.ctypes.data + np.roll(np.arange(len(batch)), 1) * batch[:1].nbytes
    parameters["is_float"] = batch.dtype == np.float32
    for name, values in recipe.draw(context.draws, len(batch), batch.shape[1:3])._asdict().items():
        parameters[name] = values


def _mix_with_numpy(recipe: Recipe, batch: np.ndarray, context: Context) -> np.ndarray:
    mixed, mixture = np.empty_like(batch), recipe.draw(context.draws, len(batch), batch.shape[1:3])
    for slot, (share, top, left, height, width) in enumerate(zip(*mixture, strict=True)):
        values = batch[slot] * (1 - share) + batch[slot - 1] * share if share else batch[slot]
        mixed[slot] = np.rint(values) if share and batch.dtype.kind != "f" else values
        if height:
            box = slice(top, top + height), slice(left, left + width)
            mixed[slot][box] = batch[slot - 1][box]
    return mixed


class LabelHalf(Half):
    """Gives float32 rows of the sample's label, its partner's, and the sample's own weight."""

    fills_memory = False

    def bind(self, state: State, column: Column) -> Step:
        require_array(state)
        if np.prod(state.shape) != 1:
            raise PipelineError(f"it works on one label a sample, but gets shape {tuple(state.shape)}")
        recipe, output = self._recipe(), replace(state, jit_mode=True, shape=(3,), dtype=np.dtype(np.float32))

        def meet(offers: Sequence[object]) -> Step:
            return BatchStep(output, partial(_mix_labels, recipe, _image_size(recipe, offers)), is_view=True)

        return replace(meet(()), meet=meet)


def _image_size(recipe: Recipe, offers: Sequence[object]) -> Sequence[int]:
    """CutMix's weight is a share of the pixels, so it depends on the image's size."""
    halves = [offer for offer in offers if isinstance(offer, _MixedImages)]
    matching = [half for half in halves if half.recipe == recipe]
    if halves and not matching:
        raise PipelineError(
            f"it would not describe what {halves[0].stage_name} does to the images. Use the two halves of one pair, "
            "with the same arguments"
        )
    return matching[0].size if matching and recipe.cutmix_alpha else _UNKNOWN_SIZE


def _mix_labels(recipe: Recipe, image_size: Sequence[int], batch: np.ndarray, context: Context) -> np.ndarray:
    labels, mixture = batch.reshape(len(batch)), recipe.draw(context.draws, len(batch), image_size)
    weights = 1 - mixture.share - mixture.height * mixture.width / np.prod(image_size)
    return np.stack([labels, np.roll(labels, 1), weights], axis=1).astype(np.float32)
