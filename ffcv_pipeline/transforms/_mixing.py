"""What mixup and CutMix share. Each has an image half and a label half, which make the same draws."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..errors import PipelineError
from ..kernels.blend import mix
from ..pipeline import State
from ..pipeline._builtin import BatchOperation, Builtin, require_array, require_image
from ..pipeline._context import Context
from ..pipeline._draws import Draws
from ..pipeline._program import Call
from ._arithmetic import Arithmetic

# A label half that knows of no image takes the box's share from an image so large that rounding does not matter.
_UNKNOWN_SIZE = (2**20, 2**20)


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


class Half(Builtin):
    @abstractmethod
    def _recipe(self) -> Recipe:
        """From the attributes as they are now. Raises ConfigError if one is wrong."""


class ImageHalf(Half, Arithmetic):
    """Sample i is mixed with sample i - 1, and the first with the last."""

    _kernel = mix
    _mixes_samples = True

    def _has_kernel(self, shape: tuple[int, ...], dtype: np.dtype) -> bool:
        return dtype == np.uint8 or dtype == np.float32 or not self._recipe().mixup_alpha

    def _declare(self, state: State) -> State:
        self._declared_recipe = self._recipe()
        if self._declared_recipe.cutmix_alpha:
            require_image(state, rgb=False)
        return super()._declare(state)

    def _call(self, context: Context, batch: np.ndarray | None) -> Call:
        assert batch is not None
        parameters = np.zeros(len(batch), mix.parameters)
        parameters["partner"] = batch.ctypes.data + np.roll(np.arange(len(batch)), 1) * batch[:1].nbytes
        parameters["is_float"] = batch.dtype == np.float32
        mixture = self._declared_recipe.draw(context.draws, len(batch), batch.shape[1:3])
        for name, values in mixture._asdict().items():
            parameters[name] = values
        return Call(mix, parameters)

    def _with_numpy(self, batch: np.ndarray, context: Context) -> np.ndarray:
        recipe = self._declared_recipe if hasattr(self, "_input") else self._recipe()
        mixed, mixture = np.empty_like(batch), recipe.draw(context.draws, len(batch), batch.shape[1:3])
        for slot, (share, top, left, height, width) in enumerate(zip(*mixture, strict=True)):
            values = batch[slot] * (1 - share) + batch[slot - 1] * share if share else batch[slot]
            mixed[slot] = np.rint(values) if share and batch.dtype.kind != "f" else values
            if height:
                box = slice(top, top + height), slice(left, left + width)
                mixed[slot][box] = batch[slot - 1][box]
        return mixed


class LabelHalf(Half, BatchOperation):
    """Gives float32 rows of the sample's label, its partner's, and the sample's own weight."""

    _image_size: Sequence[int] = _UNKNOWN_SIZE

    def _declare(self, state: State) -> State:
        require_array(state)
        if np.prod(state.shape) != 1:
            raise PipelineError(f"it works on one label a sample, but gets shape {tuple(state.shape)}")
        self._declared_recipe = self._recipe()
        return replace(state, jit_mode=True, shape=(3,), dtype=np.dtype(np.float32))

    def _meet(self, others: Sequence[Builtin]) -> None:
        """CutMix's weight is a share of the pixels, so it depends on the image's size."""
        halves = [other for other in others if isinstance(other, ImageHalf)]
        matching = [half for half in halves if half._declared_recipe == self._declared_recipe]
        if halves and not matching:
            raise PipelineError(
                f"it would not describe what {type(halves[0]).__name__} does to the images. Use the two halves of one "
                "pair, with the same arguments"
            )
        is_cut = matching and self._declared_recipe.cutmix_alpha
        self._image_size = matching[0]._input.shape[:2] if is_cut else _UNKNOWN_SIZE

    def _apply(self, batch: np.ndarray, context: Context) -> np.ndarray:
        recipe = self._declared_recipe if hasattr(self, "_input") else self._recipe()
        labels, mixture = batch.reshape(len(batch)), recipe.draw(context.draws, len(batch), self._image_size)
        weights = 1 - mixture.share - mixture.height * mixture.width / np.prod(self._image_size)
        return np.stack([labels, np.roll(labels, 1), weights], axis=1).astype(np.float32)
