"""The layouts of an MCU that the decoder covers (A.2), and how they are grouped into units of six blocks.

The Huffman decoder always works on six *slots* of one block each. They hold one MCU of 4:2:0, two of 4:4:4 or six of
grey. A unit with fewer blocks, such as an MCU of 4:2:2 or the last MCU of a row, fills only the last slots.
"""

from typing import NamedTuple

import numpy as np

from ..._jit import inline

SLOTS = 6
YUV420, YUV444, YUV422, YUV440, GREY = range(5)

# For each sampling and slot: the component, and the row and column of the block's corner in the unit's planes.
COMPONENT = np.array([[0, 0, 0, 0, 1, 2], [0, 1, 2, 0, 1, 2], [0, 0, 0, 0, 1, 2], [0, 0, 0, 0, 1, 2], [0] * SLOTS])
ROW = 8 * np.array([[0, 0, 1, 1, 0, 0], [0] * SLOTS, [0] * SLOTS, [0, 0, 0, 1, 0, 0], [0] * SLOTS])
COLUMN = 8 * np.array([[0, 1, 0, 1, 0, 1], [0, 0, 1, 1, 2, 3], [0, 0, 0, 1, 0, 1], [0, 0, 0, 0, 0, 1], range(SLOTS)])


class Frame(NamedTuple):
    """An image as a grid of MCUs."""

    sampling: int
    mcu_height: int
    mcu_width: int
    mcu_blocks: int
    unit_mcus: int
    columns: int
    mcus: int


class McuRange(NamedTuple):
    """A rectangle of MCUs, without its bottom row and right column."""

    top: int
    left: int
    bottom: int
    right: int


@inline
def frame_of(sampling: int, height: int, width: int) -> Frame:
    mcu_height = 16 if sampling == YUV420 or sampling == YUV440 else 8
    mcu_width = 16 if sampling == YUV420 or sampling == YUV422 else 8
    blocks = 1 if sampling == GREY else mcu_height * mcu_width // 64 + 2
    columns, rows = (width + mcu_width - 1) // mcu_width, (height + mcu_height - 1) // mcu_height
    return Frame(sampling, mcu_height, mcu_width, blocks, SLOTS // blocks, columns, rows * columns)


@inline
def mcus_under(start: int, length: int, image_length: int, mcu_size: int) -> tuple[int, int, int]:
    """The MCUs along one axis that a crop and its neighbouring chroma lie in, and the chroma samples that they hold."""
    halved = mcu_size >> 4
    first = max(start - halved, 0) // mcu_size
    after = (min(start + length + halved, image_length) + mcu_size - 1) // mcu_size
    return first, after, min(after * mcu_size, image_length) + halved - first * mcu_size >> halved
