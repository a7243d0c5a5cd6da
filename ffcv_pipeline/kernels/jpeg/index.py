"""The list of starts that a lossless file stores after a JPEG's own bytes. docs/format.md describes it.

An entry is a position, in bits of the scan as it is stored, and the three DC predictions there. There is one for every
`interval` MCUs and one for the end. Nothing in it is trusted: the decoder checks each position that it uses.
"""

import numpy as np

from ..._jit import Span, inline, view
from .header import COMPONENTS
from .sampling import Frame

ENTRY_SIZE = 4 + 2 * COMPONENTS
FOOTER_SIZE = 12  # The interval, then the signature.
_SIGNATURE = int.from_bytes(b"FFCVMCU1", "little")


@inline
def index_size(frame: Frame, interval: int) -> int:
    return ((frame.mcus + interval - 1) // interval + 1) * ENTRY_SIZE + FOOTER_SIZE


@inline
def find_index(scan: Span, frame: Frame) -> tuple[int, int]:
    """The interval, which is 0 if there is no index, and the offset of the index."""
    if len(scan) < FOOTER_SIZE or view(scan + (len(scan) - 8), np.int64)[0] != _SIGNATURE:
        return 0, 0
    interval = view(scan + (len(scan) - FOOTER_SIZE), np.uint32)[0]
    if interval == 0 or index_size(frame, interval) > len(scan):
        return 0, 0
    return interval, len(scan) - index_size(frame, interval)


@inline
def entry_position(index: Span, entry: int) -> int:
    return view(index + entry * ENTRY_SIZE, np.uint32)[0]


@inline
def entry_predictions(index: Span, entry: int) -> Span:
    return view(index + (entry * ENTRY_SIZE + 4), np.int16)


@inline
def set_entry_position(index: Span, entry: int, position: int) -> None:
    view(index + entry * ENTRY_SIZE, np.uint32)[0] = position


@inline
def write_footer(footer: Span, interval: int) -> None:
    view(footer, np.uint32)[0] = interval
    view(footer + 4, np.int64)[0] = _SIGNATURE
