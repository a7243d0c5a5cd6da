"""The decoder that keeps images' proportions, by giving each batch one of a set of sizes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...errors import ConfigError
from ...format.column import Column
from ...pipeline import Draws, State, arguments, crops
from ...pipeline.context import Context
from ...pipeline.steps import Sizing, Step
from .image_step import Cropping, Windows, checked_channels, image_step, require_images
from .images import SimpleRGBImageDecoder

_MOST_AREA = 1 << 30


class BucketRGBImageDecoder(SimpleRGBImageDecoder):
    """Gives each image the size nearest to its proportions, resizes it to cover that, and crops the rest.

    The loader makes each batch from images of one size. The attributes may be assigned between epochs.

    Args:
        area: The most pixels in an image, such as `512 * 512`.
        multiple: Both sides of every size are multiples of this.
        max_ratio: The most that the longer side may be, over the shorter.
        random_crop: Crop at a random place, and not in the middle.
        sizes: The (height, width) of each bucket, in place of `area`, `multiple` and `max_ratio`.
        interpolation: As for the decoders that crop.
    """

    def __init__(
        self,
        area: int | None = None,
        multiple: int = 64,
        max_ratio: float = 4,
        random_crop: bool = False,
        *,
        sizes: Sequence[Sequence[int]] | None = None,
        interpolation: str = "area",
        channels: int = 3,
    ) -> None:
        super().__init__(channels=channels)
        self.area, self.multiple, self.max_ratio, self.sizes = area, multiple, max_ratio, sizes
        self.random_crop, self.interpolation = random_crop, interpolation
        crops.interpolation_code(self, interpolation)
        self.buckets  # noqa: B018  It checks the arguments.

    @property
    def buckets(self) -> list[tuple[int, int]]:
        """The (height, width) of each bucket, from the tallest to the widest."""
        if (self.area is None) == (self.sizes is None):
            raise ConfigError(
                f"{type(self).__name__}: give either area, such as 512 * 512, or sizes, such as [(448, 576), "
                "(512, 512)]. The other must be None."
            )
        sizes = self._given_sizes() if self.area is None else self._sizes_of_area()
        return sorted(sizes, key=lambda size: size[1] / size[0])

    def _given_sizes(self) -> set[tuple[int, int]]:
        given = arguments.numbers(self.sizes)
        if given.shape[1:] != (2,) or not len(given) or (given < 1).any() or (given % 1).any():
            raise arguments.refuse(self, "sizes", self.sizes, "a list of (height, width) in whole numbers")
        sizes = {(int(height), int(width)) for height, width in given}
        if len({width / height for height, width in sizes}) < len(sizes):
            raise arguments.refuse(self, "sizes", self.sizes, "sizes of different proportions, as only those decide")
        return sizes

    def _sizes_of_area(self) -> set[tuple[int, int]]:
        """Each length of one side with the longest other side that fits, both ways round, and the largest square."""
        unit = arguments.whole_number(self, "multiple", self.multiple, 1)
        max_ratio = arguments.number(self, "max_ratio", self.max_ratio, 1)
        area = arguments.numbers(self.area)
        if area.ndim or not unit**2 <= area <= _MOST_AREA:
            wanted = f"a number of pixels such as 512 * 512, from {unit} * {unit} to {_MOST_AREA}"
            raise arguments.refuse(self, "area", self.area, wanted)
        cells = int(area) // unit**2
        longest = min(cells, int(math.sqrt((cells + 1) * max_ratio) + max_ratio))
        pairs = {(side, cells // side) for side in range(1, longest + 1)} | {(math.isqrt(cells),) * 2}
        pairs |= {(across, down) for down, across in pairs}
        return {(down * unit, across * unit) for down, across in pairs if 1 / max_ratio <= across / down <= max_ratio}

    def bind(self, state: State, column: Column) -> Step:
        require_images(column)
        buckets, channels, is_random = self.buckets, checked_channels(self), bool(self.random_crop)
        interpolation, table = crops.interpolation_code(self, self.interpolation), np.array(buckets)

        def step_for(size: tuple[int, int]) -> Step:
            def cover(draws: Draws, heights: np.ndarray, widths: np.ndarray) -> Windows:
                scales = np.minimum(heights / size[0], widths / size[1])
                rows, columns = (np.maximum(np.rint(side * scales), 1).astype(np.int64) for side in size)
                if is_random:
                    corner = draws.integers(0, heights - rows + 1), draws.integers(0, widths - columns + 1)
                else:
                    corner = (heights - rows) // 2, (widths - columns) // 2
                return Windows((*corner, rows, columns))

            return image_step(state, column, Cropping(size, cover, interpolation), channels)

        def choose(context: Context, bucket: tuple[int, int] | None) -> tuple[int, int]:
            """The batch's bucket may be one of another decoder's."""
            first = context.rows(column)[0]
            return buckets[int(nearest_buckets(table, *(bucket or (first["height"], first["width"]))))]

        return replace(step_for(buckets[len(buckets) // 2]), sizing=Sizing(choose, step_for))


def nearest_buckets(buckets: np.ndarray, heights: np.ndarray | int, widths: np.ndarray | int) -> np.ndarray:
    """For each image, the bucket that crops the least of it. `buckets` are sorted from the tallest to the widest."""
    ratios = buckets[:, 1] / buckets[:, 0]
    return np.searchsorted(np.sqrt(ratios[:-1] * ratios[1:]), widths / np.maximum(heights, 1))
