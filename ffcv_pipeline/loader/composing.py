"""Folding a run of stages that change each image's size into the decoder, which then resamples it once.

Each stage draws its own maps, which annotations follow one by one. For the pixels, the maps are composed into one
window of one resized crop, and the borders around it.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..errors import PipelineError
from ..fields import BoxesField
from ..fields.decoders import BoxesDecoder
from ..fields.decoders.image_step import Cropping, Windows, checked_channels, image_step, require_images
from ..format.column import Column
from ..kernels.chain import CHAIN, LINK, run_chain
from ..kernels.placing import PLACEMENT, place_image
from ..kernels.resize.filters import BILINEAR
from ..pipeline import State, arguments, crops, fills, geometry
from ..pipeline.context import Context, Host
from ..pipeline.program import Call, Place
from ..pipeline.stage import Stage
from ..pipeline.steps import KernelStep, Sizing, Step
from ..reader import Reader
from ..transforms import CenterCrop, RandomCrop, RandomHorizontalFlip, RandomIoUCrop, RandomVerticalFlip, Resize
from ..transforms.crop import centre_corners, random_window
from ..transforms.detection import DetectionStage, Move, Scene

_MULTIPLE = 32  # Of a padded batch's sides. It is the largest stride of most detectors.
_EXAMPLE_SIZE = (1024, 1024)  # For checking the later stages before any batch's size is known.
_FLIPS: dict[type, tuple[str, str]] = {
    RandomHorizontalFlip: ("mirror", "flip_prob"),
    RandomVerticalFlip: ("upside_down", "p"),
}


def compose(decoder: Stage, stages: Sequence[Any], reader: Reader) -> "ComposedDecoder | None":
    """A plain `decoder` with the `stages` after it that it can do itself, if a detection stage is among those."""
    run = list(itertools.takewhile(_can_compose, stages))
    return ComposedDecoder([decoder, *run], reader) if any(isinstance(one, DetectionStage) for one in run) else None


def _can_compose(stage: Any) -> bool:
    if type(stage) is RandomCrop:
        return stage.padding_mode == "constant"
    return isinstance(stage, DetectionStage) or type(stage) in (Resize, CenterCrop, *_FLIPS)


def _move_of(stage: Any, state: State) -> Move:
    if isinstance(stage, DetectionStage):
        return stage.move()
    if isinstance(stage, Resize):
        sizer, interpolation = stage.sizer(), crops.interpolation_code(stage, stage.interpolation)
        size = sizer(1, 1) if arguments.numbers(stage.size).size == 2 else None
        return Move(lambda scene: scene.moved(sizer(scene.heights, scene.widths)), interpolation, size=size)
    if isinstance(stage, CenterCrop | RandomCrop):
        return _crop_move(stage, state)
    direction, attribute = _FLIPS[type(stage)]
    p = getattr(stage, attribute)
    return Move(lambda scene: scene.moved((scene.heights, scene.widths), **{direction: scene.draws.chance(p)}))


def _crop_move(crop: CenterCrop | RandomCrop, state: State) -> Move:
    size = arguments.size(crop, "size", crop.size)
    window = random_window(crop, state) if isinstance(crop, RandomCrop) else None
    must_fit = isinstance(crop, RandomCrop) and not crop.pad_if_needed

    def draw(scene: Scene) -> np.ndarray:
        lengths = np.column_stack([scene.heights, scene.widths])
        if window and must_fit and (too_small := lengths[window.missing(lengths).any(axis=1)]).size:
            raise PipelineError(window.describe_misfit(too_small[0]))
        corners = window.corners(scene.draws, lengths) if window else centre_corners(lengths, size)
        return scene.cut(tuple(corners.T), size)

    return Move(draw, fill=np.asarray(crop.fill), size=size)


class ComposedDecoder(Stage):
    """The `stages`, from the decoder on, as one. RandomIoUCrop finds the boxes in the `reader`."""

    is_decoder = True

    def __init__(self, stages: list[Any], reader: Reader) -> None:
        self.stages, self._reader = stages, reader

    def bind(self, state: State, column: Column) -> Step:
        require_images(column)
        channels, stages = checked_channels(self.stages[0]), self.stages[1:]
        pixel = State(True, state.device, (1, 1, channels), np.dtype(np.uint8))
        moves = [_move_of(stage, pixel) for stage in stages]
        pairs = list(zip(stages, moves, strict=True))
        colours = [fills.row(stage, move.fill, 1, pixel) for stage, move in pairs if move.fill is not None]
        interpolation = next((move.interpolation for move in moves[::-1] if move.interpolation is not None), BILINEAR)
        size = next(move.size for stage, move in pairs[::-1] if type(stage) not in _FLIPS)
        boxes = (
            _BoxReader(state, column, self._reader) if any(isinstance(one, RandomIoUCrop) for one in stages) else None
        )
        stored, draw_key = geometry.ImageGeometry(column), object()

        def drawn(context: Context) -> np.ndarray:
            """Each stage's maps, which the batch's size, its pixels and its annotations all need."""
            if draw_key not in context.shared:
                context.shared[draw_key] = _draw(moves, column, boxes, context)
            return context.shared[draw_key]

        def step_for(canvas: tuple[int, int]) -> Step:
            output = replace(state, shape=(*canvas, channels), dtype=np.dtype(np.uint8))
            rows = np.tile([*colours, np.zeros(channels, np.uint8)], canvas[1])

            def maps(context: Context) -> np.ndarray:
                own = drawn(context)
                sides = own["out_height"][:, -1], own["out_width"][:, -1]
                padding = geometry.window(len(own), (0, 0, *sides), canvas, resized=sides)
                return own if size else np.concatenate([own, padding], axis=1)

            def call(context: Context) -> Call:
                layout = _Layout(stored.stored_sizes(context).T, drawn(context), moves)
                cropping = Cropping(canvas, lambda *_: layout.windows(), interpolation, rows[-1])
                decoding = image_step(state, column, cropping, channels)
                assert isinstance(decoding, KernelStep)
                return _chain(decoding.prepare(context), layout, output, rows)

            return _ComposedStep(
                output,
                run_chain,
                call=call,
                reads_storage=True,
                other_fields=(boxes.name,) if boxes else (),
                motion=geometry.Motion(maps, canvas, pads_batch=size is None),
            )

        def choose(context: Context, bucket: object) -> tuple[int, int]:
            last = drawn(context)[:, -1]
            height, width = (-(-int(last[side].max()) // _MULTIPLE) * _MULTIPLE for side in ("out_height", "out_width"))
            return height, width

        return step_for(size) if size else replace(step_for(_EXAMPLE_SIZE), sizing=Sizing(choose, step_for))


@dataclass(frozen=True, eq=False)
class _ComposedStep(KernelStep):
    call: Callable[[Context], Call] = field(kw_only=True)

    def prepare(self, context: Context) -> Call:
        return self.call(context)


class _BoxReader:
    """Gives a batch's boxes after some maps, on the calling thread."""

    def __init__(self, state: State, image: Column, reader: Reader) -> None:
        of_boxes = (one for one in reader.columns.values() if isinstance(one.field, BoxesField))
        boxes = next((one for one in of_boxes if one.field.of == image.name), None)
        if boxes is None:
            raise PipelineError(f"RandomIoUCrop needs boxes, but no BoxesField is tied to {image.name!r}")
        self.name, self._geometry = boxes.name, geometry.ImageGeometry(image)
        self._step = BoxesDecoder(0).bind(state, replace(boxes, follows=self._geometry))

    def read(self, maps: np.ndarray, context: Context) -> np.ndarray:
        return self._step.apply(context.ids, replace(context, host=Host(), shared={self._geometry: maps}))


def _draw(moves: Sequence[Move], column: Column, boxes: _BoxReader | None, context: Context) -> np.ndarray:
    rows, maps = context.rows(column), list[np.ndarray]()
    heights, widths = rows["height"].astype(np.int64), rows["width"].astype(np.int64)

    def boxes_now() -> np.ndarray:
        assert boxes is not None
        return boxes.read(np.concatenate(maps or [scene.moved((heights, widths))], axis=1), context)

    for number, move in enumerate(moves):
        scene = Scene(context.draws.nested(number), heights, widths, boxes_now)
        maps.append(move.draw(scene))
        heights, widths = maps[-1]["out_height"][:, 0], maps[-1]["out_width"][:, 0]
    return np.concatenate(maps, axis=1)


class _Layout:
    """What a batch's maps come to. Every array ends with the axes (down or across, sample).

    The stored image's `length` pixels from `start` are resized to `resized`, and shown from `window` on. `frames` has
    the near and far edges of what is shown, and then those of each border around it. All this is exact to the pixel
    unless the image is padded or resized before its last resize, and then the edges are rounded.
    """

    def __init__(self, sides: np.ndarray, maps: np.ndarray, moves: Sequence[Move]) -> None:
        def pair(m: np.ndarray, down: str, across: str) -> np.ndarray:
            return np.array([m[down], m[across]])

        self._start = self._window = np.zeros((2, len(maps)), np.int64)
        self._length = self._resized = sides
        self.is_flipped, self.frames = np.zeros_like(sides, bool), np.array([[self._start, sides]])
        for m, move in zip(maps.T, moves, strict=True):
            sides, out = pair(m, "height", "width"), pair(m, "out_height", "out_width")
            if move.interpolation is None:
                self._cut(pair(m, "top", "left") + pair(m, "window_top", "window_left"), out)
            else:
                self._resize(sides, out)
            if move.fill is not None:
                self.frames = np.concatenate([self.frames, [[np.zeros_like(out), out]]])
            if (flips := pair(m, "upside_down", "mirror") != 0).any():
                self.frames = np.where(flips, out - self.frames[:, ::-1], self.frames)
                self.is_flipped ^= flips

    @property
    def shown(self) -> np.ndarray:
        return self.frames[0, 1] - self.frames[0, 0]

    def windows(self) -> Windows:
        return Windows((*self._start, *self._length), tuple(self._resized), tuple(self._window))

    def _cut(self, corner: np.ndarray, size: np.ndarray) -> None:
        frames = self.frames - corner
        self._window = self._window + np.maximum(np.where(self.is_flipped, frames[0, 1] - size, -frames[0, 0]), 0)
        self.frames = np.minimum(np.maximum(frames, 0), size)

    def _resize(self, old: np.ndarray, new: np.ndarray) -> None:
        before, is_stored = np.maximum(self.shown, 1), self._resized == self._length
        # Until the first resize, cutting the window is cutting the stored image.
        self._start, self._window = self._start + self._window * is_stored, self._window * ~is_stored
        self._length, self._resized = (np.where(is_stored, before, one) for one in (self._length, self._resized))
        self.frames = (2 * self.frames * new + old) // (2 * old)
        after = self.shown
        self._resized = np.maximum((2 * self._resized * after + before) // (2 * before), 1)
        self._window = np.minimum((2 * self._window * after + before) // (2 * before), self._resized - after)


def _chain(decoding: Call, layout: _Layout, output: State, fill_rows: np.ndarray) -> Call:
    """Decode what is shown, and then place it. An image that fills the canvas, or is not shown, needs only one."""
    (height, width, channels), (rows, columns), count = output.shape, layout.shown, len(decoding.parameters)
    decoding.parameters["mirror"] = layout.is_flipped[1]
    frames = np.empty((count, len(layout.frames) + 1, 4), np.int64)
    frames[:, :-1], frames[:, -1] = layout.frames.reshape(-1, 4, count).transpose(2, 0, 1), (0, 0, height, width)
    placements = np.zeros(count, PLACEMENT)
    placements["frames"] = frames.ctypes.data + frames.strides[0] * np.arange(count)
    placements["count"], placements["upside_down"] = len(layout.frames), layout.is_flipped[0]

    links, canvas = np.zeros((count, 2), LINK), Place.of_sample(0, output.shape, np.dtype(np.uint8))
    links["slot"], steps = np.arange(count)[:, None], links["step"]
    steps[:, 0] = decoding.kernel.address, Place(), canvas, decoding.parameters.ctypes.data, 0, 0
    steps[:, 1] = place_image.address, canvas, canvas, placements.ctypes.data, 0, 0
    steps["constants"], steps["constants_size"] = fill_rows.ctypes.data, fill_rows.nbytes
    sizes = rows * columns * channels
    for between in (steps["target"][:, 0], steps["source"][:, 1]):
        between["height"], between["width"], between["size"] = rows, columns, sizes

    chains, is_whole = np.zeros(count, CHAIN), (sizes == canvas.size) & ~layout.is_flipped[0]
    chains["first"], chains["count"] = 2 * np.arange(count) + (sizes == 0), 2 - (is_whole | (sizes == 0))
    chains["room"] = sizes * ~is_whole

    def recover(slot: int, result: int, kept_alive: object = (frames, placements, fill_rows)) -> object:
        assert decoding.recover is not None
        return decoding.recover(slot, result)

    return Call(run_chain, chains, links, recover)
