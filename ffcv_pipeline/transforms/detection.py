"""What detectors train with. A `DetectionStage` gives each image its own size, so only the decoder can do it."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import PipelineError
from ..format.column import Column
from ..kernels.augment.colour import permute_channels
from ..kernels.random import IOU_CROP, IOU_LIMITS, fill_iou_crops
from ..pipeline import Draws, State, arguments, crops, fills, geometry
from ..pipeline.context import Context
from ..pipeline.stage import Stage
from ..pipeline.state import require_image
from ..pipeline.steps import KernelStep, Step

__all__ = ["RandomIoUCrop", "RandomShortestSize", "RandomZoomOut", "ScaleJitter"]

MISPLACED = (
    "only the decoder can do it. Before it there may be only SimpleRGBImageDecoder(), flips, Resize, CenterCrop, "
    "RandomCrop with constant padding and the other detection stages. Put colour stages after it"
)


class Scene(NamedTuple):
    """A batch's images before a move. `boxes` gives theirs, as BoxesDecoder does."""

    draws: Draws
    heights: np.ndarray
    widths: np.ndarray
    boxes: Callable[[], np.ndarray]

    def moved(self, size: geometry.Size, **window: Any) -> np.ndarray:
        """The maps that take the whole images to `size`. The keywords are those of `geometry.window`."""
        return geometry.window(len(self.heights), (0, 0, self.heights, self.widths), size, **window)

    def cut(self, corner: geometry.Size, size: geometry.Size) -> np.ndarray:
        """The maps of windows, which may reach beyond the images."""
        return self.moved(size, resized=(self.heights, self.widths), corner=corner)

    def scaled(self, factors: np.ndarray) -> np.ndarray:
        return self.moved([np.maximum((sides * factors).astype(np.int64), 1) for sides in (self.heights, self.widths)])


class Move(NamedTuple):
    """What a stage does to images of any size.

    Attributes:
        draw: Gives one map for each sample.
        interpolation: The filter's code, if it resizes.
        fill: The padding's colour, if it pads.
        size: That of its results, if they all have the same.
    """

    draw: Callable[[Scene], np.ndarray]
    interpolation: int | None = None
    fill: np.ndarray | None = None
    size: tuple[int, int] | None = None


class DetectionStage(Stage):
    @abstractmethod
    def move(self) -> Move:
        """It checks the attributes, and keeps their present values. :meta private:"""

    def bind(self, state: State, column: Column) -> Step:
        raise PipelineError(MISPLACED)


def _filter_of(stage: Any) -> int:
    if not stage.antialias:
        raise arguments.refuse(stage, "antialias", stage.antialias, "True")
    return crops.interpolation_code(stage, stage.interpolation)


class ScaleJitter(DetectionStage):
    """Resize each image to fit `target_size`, times a factor from `scale_range`. This is large-scale jitter.

    Args:
        target_size: As in torchvision, the first number limits the width and the second the height.
        interpolation, antialias: As for Resize.
    """

    def __init__(
        self,
        target_size: int | Sequence[int],
        scale_range: Sequence[float] = (0.1, 2.0),
        interpolation: Any = "bilinear",
        antialias: bool = True,
    ) -> None:
        self.target_size, self.scale_range = target_size, scale_range
        self.interpolation, self.antialias = interpolation, antialias
        self.move()

    def move(self) -> Move:
        """:meta private:"""
        width, height = arguments.size(self, "target_size", self.target_size)
        low, high = arguments.interval(self, "scale_range", self.scale_range, above_zero=True)

        def draw(scene: Scene) -> np.ndarray:
            fitting = np.minimum(height / scene.heights, width / scene.widths)
            return scene.scaled(fitting * scene.draws.uniform(low, high))

        return Move(draw, _filter_of(self))


class RandomShortestSize(DetectionStage):
    """Resize each image so that its shorter side is `min_size`, or one drawn from a list of those.

    Args:
        max_size: The most that the longer side may be.
        interpolation, antialias: As for Resize.
    """

    def __init__(
        self,
        min_size: int | Sequence[int],
        max_size: int | None = None,
        interpolation: Any = "bilinear",
        antialias: bool = True,
    ) -> None:
        self.min_size, self.max_size, self.interpolation, self.antialias = min_size, max_size, interpolation, antialias
        self.move()

    def move(self) -> Move:
        """:meta private:"""
        sides = np.atleast_1d(arguments.numbers(self.min_size))
        if sides.ndim > 1 or not sides.size or (sides < 1).any() or (sides % 1).any():
            raise arguments.refuse(self, "min_size", self.min_size, "one or more whole numbers of at least 1")
        most = np.inf if self.max_size is None else arguments.whole_number(self, "max_size", self.max_size, 1)

        def draw(scene: Scene) -> np.ndarray:
            factors = sides[scene.draws.integers(0, len(sides))] / np.minimum(scene.heights, scene.widths)
            return scene.scaled(np.minimum(factors, most / np.maximum(scene.heights, scene.widths)))

        return Move(draw, _filter_of(self))


class RandomZoomOut(DetectionStage):
    """With probability `p`, put the image at a random place on a canvas whose sides are `side_range` times its own.

    Args:
        fill: The canvas's colour. Of a dict by type, as torchvision takes, the entry for images counts.
    """

    def __init__(self, fill: Any = 0, side_range: Sequence[float] = (1.0, 4.0), p: float = 0.5) -> None:
        self.fill, self.side_range, self.p = fill, side_range, p
        self.move()

    def move(self) -> Move:
        """:meta private:"""
        low, high = arguments.interval(self, "side_range", self.side_range)
        if low < 1:
            raise arguments.refuse(self, "side_range", self.side_range, "(low, high) with 1 <= low <= high")
        p, fill = arguments.probability(self, "p", self.p), self.fill
        if isinstance(fill, Mapping):
            by_name = {getattr(kind, "__name__", kind): colour for kind, colour in fill.items()}
            fill = next((by_name[name] for name in ("Image", "Tensor", "others") if name in by_name), fill)

        def draw(scene: Scene) -> np.ndarray:
            factors = np.where(scene.draws.chance(p), scene.draws.uniform(low, high), 1)
            sides = np.array([scene.heights, scene.widths])
            canvas = (sides * factors).astype(np.int64)
            return scene.cut(tuple(-scene.draws.integers(0, (canvas - sides).T, 2).T), tuple(canvas))

        return Move(draw, fill=fills.checked(self, "fill", fill))


class RandomIoUCrop(DetectionStage):
    """SSD's crop, which overlaps a box by a drawn share. Boxes whose centre lies outside it are dropped.

    Args:
        min_scale, max_scale: The bounds of each of the crop's sides, as a share of the image's.
        min_aspect_ratio, max_aspect_ratio: The bounds of its width over its height.
        sampler_options: The least intersection over union is drawn from these. 1 or more leaves the image whole.
        trials: How many crops are tried before another option is drawn.
    """

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: Sequence[float] | None = None,
        trials: int = 40,
    ) -> None:
        self.min_scale, self.max_scale, self.trials = min_scale, max_scale, trials
        self.min_aspect_ratio, self.max_aspect_ratio = min_aspect_ratio, max_aspect_ratio
        self.sampler_options = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0) if sampler_options is None else sampler_options
        self.move()

    def move(self) -> Move:
        """:meta private:"""
        least_scale = arguments.number(self, "min_scale", self.min_scale, 0, 1)
        least_ratio = arguments.number(self, "min_aspect_ratio", self.min_aspect_ratio)
        bounds = (
            *(least_scale, arguments.number(self, "max_scale", self.max_scale, least_scale, 1)),
            *(least_ratio, arguments.number(self, "max_aspect_ratio", self.max_aspect_ratio, least_ratio)),
        )
        trials = arguments.whole_number(self, "trials", self.trials, 1, 10_000)
        options = arguments.numbers(self.sampler_options).astype(np.float64)
        if options.ndim != 1 or not options.size or options.min() < 0:
            raise arguments.refuse(self, "sampler_options", self.sampler_options, "a list of numbers of at least 0")

        def draw(scene: Scene) -> np.ndarray:
            boxes, found = scene.boxes(), np.zeros(len(scene.heights), IOU_CROP)
            limits = np.array([(*boxes.shape[1:], options.ctypes.data, len(options), trials, *bounds)], IOU_LIMITS)
            found["stream"] = scene.draws.bits().view(np.int64)
            found["boxes"] = boxes.ctypes.data + boxes.strides[0] * np.arange(len(boxes))
            found["height"], found["width"] = scene.heights, scene.widths
            fill_iou_crops(found.ctypes.data, len(found), limits.ctypes.data)
            size = found["height"], found["width"]
            maps = geometry.window(len(found), (found["top"], found["left"], *size), size)
            maps["needs_centre"][:, 0] = found["is_cropped"]
            return maps

        return Move(draw)


class RandomChannelPermutation(Stage):
    """With probability `p`, put red, green and blue in a random order, as SSD's recipe does."""

    def __init__(self, p: float) -> None:
        self.p = arguments.probability(self, "p", p)

    def bind(self, state: State, column: Column) -> Step:
        require_image(state)
        p = self.p

        def draw(parameters: np.ndarray, context: Context) -> None:
            orders = np.where(context.draws.chance(p)[:, None], context.draws.bits(3).argsort(axis=1), range(3))
            parameters["red"], parameters["green"], parameters["blue"] = orders.T

        return KernelStep(state, permute_channels, draw, works_in_place=True)
