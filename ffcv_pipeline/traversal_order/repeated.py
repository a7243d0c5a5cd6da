from typing import Any

from ..pipeline.arguments import whole_number
from .random import Random

__all__ = ["RepeatedAugmentation"]


class RepeatedAugmentation(Random):
    """A shuffle in which each sample stands `repeats` times in a row, each time with another augmentation.

    An epoch keeps its length, so it sees one in `repeats` of the samples. Ranks take turns in the order, so a sample's
    repeats go to different ranks, as with the samplers of timm and torchvision.
    """

    def __init__(self, loader: Any, repeats: int = 3) -> None:
        super().__init__(loader)
        self.repeats = repeats
        self.count_repeats()

    def count_repeats(self) -> int:
        return whole_number(self, "repeats", self.repeats, 1, 1 << 31)
