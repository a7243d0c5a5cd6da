"""Finding the bit at which each block starts in a JPEG that has no restart markers.

A Huffman decoder that starts at a wrong place soon falls into step with one that started at the right place. So several
lanes start at evenly spaced guesses, and the core overlaps their lookups. Each lists the starts that it sees. The true
list then takes over each lane's list from the first block on which the two agree.
"""

from typing import NamedTuple

import numpy as np

from ..._jit import Span, carve, clear, copy, inline, routine
from ..simd.bits import in_register, shift_right, trailing_zeros, unlikely, variable
from .codes import END_OF_BLOCK, LOOKUPS_PER_REFILL, MAX_BITS_USED, STARTS, Lookups, decode_symbol
from .header import COMPONENTS, Header
from .huffman import STREAM_PADDING, bits_at, entry_value
from .sampling import COMPONENT, SLOTS, Frame
from .skips import BLOCK_STATES, MISSING, PARKED, Skips, build_skips, carve_skips, huffman_table, look_up

MIN_SCANNED_SIZE = 2048  # A shorter scan is decoded from its start sooner than the tables for scanning are built.
_LANES = 6
_ROUNDS = 16  # Between two looks at where the lanes are.
_OVERSHOOT = _ROUNDS * LOOKUPS_PER_REFILL * MAX_BITS_USED + 32  # The most bits that a lane moves meanwhile.
_OVERLAP = 384  # The bits by which a lane runs into the next one's part, to let that fall into step.
_MIN_WINDOW, _MAX_WINDOW = 1 << 12, 1 << 18  # The bits that the lanes share at a time.
_LIST = (_MAX_WINDOW // _LANES + _OVERLAP + _OVERSHOOT) // 2 + 16  # A block has at least two bits.
_POSITION = 0xFFFFFFFF
_Lane = tuple[int, int]  # Its next bits and its state.

STREAM_BITS, BLOCKS_FOUND, MCUS_SUMMED = range(3)


class Scanned(NamedTuple):
    """What is known so far. A later crop of the same image carries on from it."""

    progress: Span  # STREAM_BITS, BLOCKS_FOUND and MCUS_SUMMED.
    starts: Span  # Of each block found and of the one after them, in bits.
    predictions: Span  # For each MCU summed and the one after them, each component's DC value before it (F.2.1.3.1).
    stream: Span  # Unstuffed.


class _Lanes(NamedTuple):
    cursor: Span  # The position, and above its 32 bits the index in `lists` of the next start.
    state: Span
    stop: Span
    first: Span  # The index of the lane's first start.
    skips: Skips
    lists: Span


@inline
def carve_scanned(space: Span, frame: Frame, size: int) -> tuple[Scanned, Span]:
    progress, space = carve(space, np.int64, 3)
    starts, space = carve(space, np.int32, frame.mcus * frame.mcu_blocks + 1)
    predictions, space = carve(space, np.int16, (frame.mcus + 1) * COMPONENTS)
    stream, space = carve(space, np.uint8, size + STREAM_PADDING)
    return Scanned(progress, starts, predictions, stream), space


@inline
def begin_scan(scanned: Scanned, stream_size: int) -> None:
    scanned.progress[STREAM_BITS] = 8 * stream_size
    scanned.progress[BLOCKS_FOUND] = scanned.progress[MCUS_SUMMED] = scanned.starts[0] = 0
    clear(scanned.predictions, COMPONENTS)


@inline
def carve_scan_lanes(space: Span) -> tuple[_Lanes, Span]:
    """The layout is fixed, so the inner loop reaches all of it from one register."""
    cursor, space = carve(space, np.int64, _LANES)
    state, space = carve(space, np.int64, _LANES)
    stop, space = carve(space, np.int64, _LANES)
    first, space = carve(space, np.int64, _LANES)
    skips, space = carve_skips(space)
    lists, space = carve(space, np.int32, _LANES * _LIST)
    return _Lanes(cursor, state, stop, first, skips, lists), space


@routine
def scan_up_to(mcus: int, header: Header, frame: Frame, lookups: Lookups, scanned: Scanned, space: Span) -> bool:
    """Find the starts and predictions of the first `mcus` MCUs. False if the data is damaged or ends before that."""
    starts, end, found = scanned.starts, scanned.progress[STREAM_BITS], scanned.progress[BLOCKS_FOUND]
    wanted, total, lanes = mcus * frame.mcu_blocks, len(starts) - 1, carve_scan_lanes(space)[0]
    period = build_skips(header, frame, lanes.skips) if found < wanted else 1
    lane = _LANES  # The lane whose list comes next, and how far that has been compared.
    seen = 0
    while found < wanted:
        position = starts[found]
        if lane == _LANES:
            guess = min((end - position) * (wanted - found) // (total - found) * 33 // 32, _MAX_WINDOW)
            size = min(guess, end - _OVERLAP - _OVERSHOOT - position)
            if size >= _MIN_WINDOW:
                _scan_window(position, size, found % period, header, frame, lookups, scanned.stream, space)
                lane, seen = 0, lanes.first[0]
        if lane < _LANES:
            after = lanes.cursor[lane] >> 32
            while seen < after and lanes.lists[seen] < position:
                seen += 1
            # A list's blocks are numbered by their index in it, as `_scan_window` arranges.
            agrees = seen < after and lanes.lists[seen] == position and (seen - lane * _LIST - found) % period == 0
            if agrees:
                count = min(after - seen - 1, total - found)
                copy(starts + (found + 1), lanes.lists + (seen + 1), count)
                found += count
            if agrees or seen == after:
                lane += 1
                seen = lanes.first[min(lane, _LANES - 1)]
                continue
        position = skip_block(position, found % period, header, frame, lookups, lanes.skips, scanned.stream)
        if not 0 < position <= end:
            return False
        found += 1
        starts[found] = position
    scanned.progress[BLOCKS_FOUND] = found
    _sum_dc_values(mcus, header, frame, lookups, scanned)
    return True


@routine
def skip_block(
    position: int, block: int, header: Header, frame: Frame, lookups: Lookups, skips: Skips, stream: Span
) -> int:
    """Where a block of the MCU ends, or 0 if it has a bad code."""
    state = block * BLOCK_STATES
    while not state & END_OF_BLOCK:
        bits = bits_at(stream, position)
        used, reached = look_up(skips, bits, state)
        if used == 0:
            _, advance, used = decode_symbol(lookups, huffman_table(header, frame, state), bits)
            if used == 0:
                return 0
            reached = state + advance
        position, state = position + used, reached
    return position


@routine
def _scan_window(
    start: int, size: int, block: int, header: Header, frame: Frame, lookups: Lookups, stream: Span, space: Span
) -> None:
    """Fill the lanes' lists. The first lane knows its block of the MCU, and the others guess that an MCU starts."""
    lanes = carve_scan_lanes(space)[0]
    for lane in range(_LANES):
        _start_list(lanes, lane, start + size * lane // _LANES, 0 if lane else block)
        lanes.stop[lane] = start + size * (lane + 1) // _LANES + _OVERLAP
    working = _LANES
    while working:
        _advance_lanes(space, stream)
        working = 0
        for lane in range(_LANES):
            state, position = lanes.state[lane], lanes.cursor[lane] & _POSITION
            if position >= lanes.stop[lane]:
                lanes.state[lane] = PARKED
                continue
            working += 1
            if state & MISSING:
                state -= MISSING
                table = huffman_table(header, frame, state)
                _, advance, used = decode_symbol(lookups, table, bits_at(stream, position))
                lanes.state[lane], lanes.cursor[lane] = state + advance, lanes.cursor[lane] + used
                if used == 0:  # Either the guess was wrong, or the true list will meet the same bad code.
                    _start_list(lanes, lane, position + 1, variable(0))


@inline
def _start_list(lanes: _Lanes, lane: int, position: int, block: int) -> None:
    first = lanes.first[lane] = lane * _LIST + block
    lanes.lists[first] = position
    lanes.cursor[lane], lanes.state[lane] = first + 1 << 32 | position, block * BLOCK_STATES


@routine
def _advance_lanes(space: Span, stream: Span) -> None:
    """Move all lanes on by _ROUNDS refills, or until one meets a code that its table lacks."""
    lanes = carve_scan_lanes(space)[0]
    skips, cursor, state = lanes.skips, lanes.cursor, lanes.state
    a, b, c = (cursor[0], state[0]), (cursor[1], state[1]), (cursor[2], state[2])
    d, e, f = (cursor[3], state[3]), (cursor[4], state[4]), (cursor[5], state[5])
    for _ in range(in_register(_ROUNDS)):
        a, b, c = _refill(stream, a), _refill(stream, b), _refill(stream, c)
        d, e, f = _refill(stream, d), _refill(stream, e), _refill(stream, f)
        for _ in range(LOOKUPS_PER_REFILL):
            a, b, c = _skip(skips, a), _skip(skips, b), _skip(skips, c)
            d, e, f = _skip(skips, d), _skip(skips, e), _skip(skips, f)
        a, b, c = _moved(cursor[0], a), _moved(cursor[1], b), _moved(cursor[2], c)
        d, e, f = _moved(cursor[3], d), _moved(cursor[4], e), _moved(cursor[5], f)
        a, b, c = _record(lanes, 0, a), _record(lanes, 1, b), _record(lanes, 2, c)
        d, e, f = _record(lanes, 3, d), _record(lanes, 4, e), _record(lanes, 5, f)
        if unlikely((a[1] | b[1] | c[1] | d[1] | e[1] | f[1]) & MISSING != 0):
            break
    state[0], state[1], state[2], state[3], state[4], state[5] = a[1], b[1], c[1], d[1], e[1], f[1]


@inline
def _refill(stream: Span, lane: _Lane) -> _Lane:
    """From a cursor to at least 56 bits of the stream, then a one that rises as they are used and so counts them."""
    return in_register(bits_at(stream, lane[0] & _POSITION) | 1), lane[1]


@inline
def _skip(skips: Skips, lane: _Lane) -> _Lane:
    used, state = look_up(skips, lane[0], lane[1])
    return in_register(lane[0] << (used & 63)), in_register(state)


@inline
def _moved(cursor: int, lane: _Lane) -> _Lane:
    """From the bits that are left back to a cursor."""
    return in_register(cursor + trailing_zeros(lane[0])), lane[1]


@inline
def _record(lanes: _Lanes, number: int, lane: _Lane) -> _Lane:
    """The position is always written down, and stays in the list if a block has ended there."""
    cursor, state = lane
    lanes.lists[cursor >> 32] = cursor
    cursor = lanes.cursor[number] = cursor + (state & END_OF_BLOCK) * ((1 << 32) // END_OF_BLOCK)
    return in_register(cursor), in_register(lanes.skips.resume[state])


@routine
def _sum_dc_values(mcus: int, header: Header, frame: Frame, lookups: Lookups, scanned: Scanned) -> None:
    """With the starts known, no lookup waits for another. Only the lowest 16 bits of a sum are right."""
    done, predictions = scanned.progress[MCUS_SUMMED], scanned.predictions
    if mcus <= done:
        return
    clear(predictions + (done + 1) * COMPONENTS, (mcus - done) * COMPONENTS)
    previous = -1
    for block in range(frame.mcu_blocks):
        component = COMPONENT[frame.sampling, SLOTS - frame.mcu_blocks + block]
        table, sums = header.dc_table[component], predictions + component
        lookup, total = STARTS[table], sums[done * COMPONENTS] if component != previous else 0
        for mcu in range(done, mcus):
            bits = bits_at(scanned.stream, scanned.starts[mcu * frame.mcu_blocks + block])
            used, value = entry_value(lookups, lookup + shift_right(bits, lookup), bits)
            if unlikely(used == 0):
                value = decode_symbol(lookups, table, bits)[0]
            total += value & 0xFFFF
            sums[(mcu + 1) * COMPONENTS] += total
        previous = component
    scanned.progress[MCUS_SUMMED] = mcus
