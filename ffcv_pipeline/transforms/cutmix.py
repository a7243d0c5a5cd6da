"""CutMix (Yun et al., 2019), alone or alternating with mixup."""

from ..pipeline import arguments
from .mixup import ImageMixer, LabelMixer, Mixer, MixSettings

__all__ = ["ImageCutMix", "ImageMixupOrCutMix", "LabelCutMix", "LabelMixupOrCutMix"]


class _CutMix(Mixer):
    def __init__(self, alpha: float = 1.0, same_lambda: bool = True) -> None:
        self.alpha, self.same_lambda = alpha, same_lambda
        self._settings()

    def _settings(self) -> MixSettings:
        return MixSettings(bool(self.same_lambda), cutmix_alpha=arguments.number(self, "alpha", self.alpha))


class ImageCutMix(_CutMix, ImageMixer):
    """Paste a box of image i - 1 into image i. An `alpha` of 0 mixes nothing.

    The box has a random centre and 1 - `lam` of the area, with `lam` from Beta(alpha, alpha), and is cut off at the
    image's edges.

    Args:
        same_lambda: One box for the batch, rather than one for each sample.
    """


class LabelCutMix(_CutMix, LabelMixer):
    """The labels for an ImageCutMix with the same `alpha` and `same_lambda`.

    They are float32 rows of label i, label i - 1 and the share of pixels that image i kept.
    """


class _MixupOrCutMix(Mixer):
    def __init__(
        self, mixup_alpha: float, cutmix_alpha: float, same_lambda: bool = True, cutmix_prob: float = 0.5
    ) -> None:
        self.mixup_alpha, self.cutmix_alpha = mixup_alpha, cutmix_alpha
        self.same_lambda, self.cutmix_prob = same_lambda, cutmix_prob
        self._settings()

    def _settings(self) -> MixSettings:
        return MixSettings(
            bool(self.same_lambda),
            arguments.number(self, "mixup_alpha", self.mixup_alpha),
            arguments.number(self, "cutmix_alpha", self.cutmix_alpha),
            arguments.probability(self, "cutmix_prob", self.cutmix_prob),
        )


class ImageMixupOrCutMix(_MixupOrCutMix, ImageMixer):
    """For each batch, ImageCutMix with probability `cutmix_prob`, else ImageMixup.

    `mixup_alpha`, `cutmix_alpha` and `same_lambda` go to those. An alpha of 0 rules that one out.
    """


class LabelMixupOrCutMix(_MixupOrCutMix, LabelMixer):
    """For an ImageMixupOrCutMix with the same `mixup_alpha`, `cutmix_alpha`, `same_lambda` and `cutmix_prob`.

    They are as from LabelMixup or LabelCutMix.
    """
