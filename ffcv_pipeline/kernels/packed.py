"""The layout of a packed batch: what the CPU writes (`packing.py`) and the GPU decodes (`cuda/decoding.py`).

A packed batch is a table with one JOB for each sample, and one block of bytes. The block starts with a header, and
the samples' parts follow in whatever order the workers claimed them.

    header     a BLOCK record, the standard Huffman tables as a JPEG defines them, and the GPU's DECODING_TABLES
    a JPEG     four filters, the quantiser steps, where each MCU starts, and the entropy-coded bytes of those MCUs
    any other  its finished pixels
"""

import functools

import numpy as np

from ..imaging.opencv import encode_jpeg
from .jpeg.header import HUFFMAN_TABLES
from .jpeg.idct import BLOCK_SCALE, ZIGZAG

MCU_SIZE = 16  # The GPU decodes only 4:2:0.
ALIGNMENT = 64  # Of every piece of a block, as `carve` keeps it.

# A `filters.Filter`, with offsets in place of its spans.
FILTER = np.dtype([(name, np.int32) for name in ("first", "shares", "steps")], align=True)
# Offsets count from `start`. So they fit 32 bits however large the block is.
JOB = np.dtype(
    [
        ("start", np.int64),  # Of the sample's part of the block.
        ("rows", np.int32),  # Of MCUs. With none, the part holds finished pixels and the members below mean nothing.
        ("columns", np.int32),
        ("first_mcu", np.int32),  # Where its planes start in the GPU's scratch memory. It is set just before a launch.
        ("mirror", np.int32),
        ("quantisers", np.int32),  # 64 steps for luma, then 64 for chroma, in coded order.
        ("mcu_starts", np.int32),  # For each row, `columns` + 1 offsets. Each is just past a marker.
        *((name, FILTER) for name in ("down", "across", "chroma_down", "chroma_across")),
    ],
    align=True,
)

# `used` and `spare` come first: they are the two counters. `decoder` is the address of the CPU's decoding kernel.
BLOCK = np.dtype([(name, np.int64) for name in ("used", "spare", "decoder")], align=True)
USED, SPARE = 0, 1

# What the GPU kernels can take. A sample beyond any of these is decoded on the CPU.
SHARED_BYTES = 48 << 10  # What every GPU gives a block of threads without being asked for more.
SHARED_BYTES_PER_COLUMN = 2 * MCU_SIZE * 2  # For one output row: a line of luma and one of chroma, in 16 bits.
MOST_COLUMNS = SHARED_BYTES // SHARED_BYTES_PER_COLUMN
MOST_MCUS = 1 << 20  # In one launch, which bounds the GPU's scratch memory.
MOST_PART_BYTES = (1 << 31) - 1
MCU_BYTES = MCU_SIZE * MCU_SIZE * 3 // 2  # Decoded, with chroma at half resolution.
READ_AHEAD = 8  # The GPU reads the entropy-coded bytes as pairs of aligned words.

# The GPU looks a code up by its first SHORT_BITS bits. Every longer code of the standard tables starts with six ones,
# and is looked up by the LONG_BITS bits after those. An entry is run << RUN_SHIFT | size << SIZE_SHIFT | length, where
# size is the number of bits of the value (F.1.2.2), or 0 if the bits are no code.
SHORT_BITS, LONG_BITS = 9, 10
FIRST_LONG_CODE = (1 << 16) - (1 << LONG_BITS)
TABLE_ENTRIES = (1 << SHORT_BITS) + (1 << LONG_BITS)
SIZE_SHIFT, RUN_SHIFT = 5, 9
DECODING_TABLES = np.dtype(
    [
        ("huffman", np.uint16, (HUFFMAN_TABLES, TABLE_ENTRIES)),  # DC for luma and chroma, then AC for both.
        ("coefficients", np.uint32, 64),  # In coded order: the inverse DCT's scale << 16 | the place in the block.
    ]
)

CODE_LENGTHS = 16
DEFINITION_BYTES = 192  # Room for a table's 16 counts and its symbols, of which a standard one has at most 162.
DEFINITIONS_AT = ALIGNMENT
TABLES_AT = DEFINITIONS_AT + HUFFMAN_TABLES * DEFINITION_BYTES
HEADER_BYTES = TABLES_AT + DECODING_TABLES.itemsize


@functools.cache
def block_header() -> np.ndarray:
    """The bytes that every block starts with. Its BLOCK record is zero."""
    header = np.zeros(HEADER_BYTES, np.uint8)
    definitions = header[DEFINITIONS_AT:TABLES_AT].reshape(HUFFMAN_TABLES, DEFINITION_BYTES)
    (tables,) = header[TABLES_AT:].view(DECODING_TABLES)
    for index, definition in _standard_definitions().items():
        definitions[index, : len(definition)] = np.frombuffer(definition, np.uint8)
        tables["huffman"][index] = _lookup_table(definition)
    tables["coefficients"] = BLOCK_SCALE.ravel()[ZIGZAG].astype(np.int64) << 16 | ZIGZAG
    header.flags.writeable = False
    return header


def _standard_definitions() -> dict[int, bytes]:
    """The tables of K.3, taken from the writer's encoder, which gives each a segment of its own (B.2.4.2)."""
    jpeg, definitions, at = encode_jpeg(np.zeros((MCU_SIZE, MCU_SIZE, 3), np.uint8), 90).tobytes(), {}, 0
    for _ in range(HUFFMAN_TABLES):
        segment = jpeg.index(b"\xff\xc4", at) + 2
        at, kind = segment + int.from_bytes(jpeg[segment : segment + 2]), jpeg[segment + 2]
        definitions[2 * (kind >> 4) + (kind & 1)] = jpeg[segment + 3 : at]
    return definitions


def _lookup_table(definition: bytes) -> np.ndarray:
    """Annex C gives out the codes in order of length. Each owns all the 16-bit words that start with it."""
    lengths = np.repeat(np.arange(1, CODE_LENGTHS + 1), list(definition[:CODE_LENGTHS]))
    symbols = np.array(list(definition[CODE_LENGTHS:]))
    entries = np.repeat(symbols >> 4 << RUN_SHIFT | (symbols & 15) << SIZE_SHIFT | lengths, 1 << 16 - lengths)
    by_word = np.pad(entries, (0, (1 << 16) - len(entries)))
    return np.concatenate([by_word[:: 1 << 16 - SHORT_BITS], by_word[FIRST_LONG_CODE:]])
