"""The stages that only a translation uses: those at the two ends of its pipeline."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from ....errors import PipelineError
from ....fields.decoders.image_step import Cropping, Windows, image_step, require_images, whole_images
from ....format.column import Column
from ....kernels.augment.pixels import look_up_planes
from ....kernels.chain import run_chain
from ....kernels.resize.filters import AREA
from ....pipeline import State, crops
from ....pipeline.chains import ChainStep, Leg, bind_all, route_legs
from ....pipeline.context import Context
from ....pipeline.stage import Stage
from ....pipeline.state import require_image
from ....pipeline.steps import KernelStep, Step
from ....transforms import RandomErasing, Resize
from ....transforms.erasing import erasing_step
from ....transforms.resize import resized_lengths

LARGE_SIZE = 6007, 8009  # Of an image that holds any crop in real use.
_SIZES_KEPT = 1024


class EachSizeDecoder(Stage):
    """Decodes whole images, and takes each through `stages` at its own size. The last of them gives one size.

    The stages are bound, and draw, once for each size in a batch. A Resize at their head is done while decoding.
    """

    is_decoder = True

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = stages

    def bind(self, state: State, column: Column) -> Step:
        require_images(column)
        resize = self.stages[0] if type(self.stages[0]) is Resize else None
        stages, sizer = (self.stages[1:], resize.sizer()) if resize else (self.stages, lambda *sizes: sizes)
        interpolation = crops.interpolation_code(resize, resize.interpolation) if resize else AREA
        whole = Cropping((1, 1), lambda draws, *sizes: Windows(whole_images(*sizes)), interpolation)
        decoder = image_step(state, column, whole, 3)  # Its kernel resizes to whatever target it is given.
        assert isinstance(decoder, KernelStep)

        @functools.lru_cache(_SIZES_KEPT)
        def route(height: int, width: int) -> tuple[State, list[KernelStep], State]:
            """The decoded image, the steps after that, and their result."""
            decoded = replace(decoder.output, shape=(height, width, 3))
            steps = bind_all(stages, decoded, replace(column, sample=0))
            return decoded, steps, steps[-1].output if steps else decoded

        output = route(*map(int, sizer(*LARGE_SIZE)))[2]

        def legs(context: Context) -> list[Leg]:
            rows, call, groups, result = context.rows(column), decoder.prepare(context), defaultdict(list), []
            for slot, size in enumerate(resized_lengths(sizer, rows["height"], rows["width"]).tolist()):
                groups[tuple(size)].append(slot)
            for size, slots in groups.items():
                samples, (decoded, steps, last) = np.array(slots), route(*size)
                if last.shape != output.shape:  # The last kernel would write past its place in the batch.
                    raise PipelineError(
                        f"the transform makes sample {context.ids[slots[0]]} {last.shape[0]} x {last.shape[1]} and "
                        f"others {output.shape[0]} x {output.shape[1]}. End it with a crop or a Resize to one size"
                    )
                result += [Leg(call, samples, samples, None, decoded), *route_legs(steps, decoded, context, samples)]
            return result

        # The Python for a batch takes too long for `next()`.
        return ChainStep(output, run_chain, legs=legs, reads_storage=True, runs_user_code=True)


class ToPlanes(Stage):
    """Moves the channels first, and replaces each level by its entry in its channel's row of `table`."""

    def __init__(self, table: torch.Tensor) -> None:
        self.table = _as_array(table)

    def bind(self, state: State, column: Column) -> Step:
        require_image(state)
        output = replace(state, shape=(len(self.table), *state.shape[:2]), dtype=self.table.dtype, channels_first=True)
        return KernelStep(output, look_up_planes, constants=self.table)


class ErasePlanes(Stage):
    """`erasing` after ToPlanes. `paint` is a row of pixels, of shape (channels, 1, any width)."""

    def __init__(self, erasing: RandomErasing, paint: torch.Tensor) -> None:
        self.erasing, self.paint = erasing, _as_array(paint)

    def bind(self, state: State, column: Column) -> Step:
        repeats = -(-state.shape[2] // self.paint.shape[2])
        return erasing_step(self.erasing, state, np.tile(self.paint, repeats))


def _as_array(values: torch.Tensor) -> np.ndarray:
    """NumPy has no bfloat16, so its bits travel as int16."""
    values = torch.as_tensor(values).as_subclass(torch.Tensor).contiguous()
    return (values.view(torch.int16) if values.dtype == torch.bfloat16 else values).numpy()
