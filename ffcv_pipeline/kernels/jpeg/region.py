"""Decoding a rectangle of MCUs: handing its runs to the Huffman lanes and reconstructing the units that they finish."""

import numpy as np

from ..._jit import Span, address_of, carve, clear, inline, routine
from ..sample import DAMAGED, DONE, UNSUPPORTED
from ..simd.bits import variable
from .avx512.region import MIN_MCUS, USE_AVX512, decode_with_avx512
from .codes import BLOCK_STATES, update_lookups
from .huffman import LANES, Lanes, carve_lanes, decode_missing_symbol, decode_until_one_stops, unit_of
from .idct import DISCARD, PLACES, Planes, Transform, carve_transform, reconstruct, set_transform
from .sampling import COMPONENT, GREY, SLOTS, YUV420, YUV444, Frame, McuRange
from .starts import COLUMN, COUNT, END, MARKERS, MIN_END, POSITION, PREDICTIONS, ROW, RUN, Jpeg, Starts, list_runs
from .states import FIRST_MISSING, PARKED, START, update_states


@routine
def decode_region(jpeg: Jpeg, starts: Starts, region: McuRange, planes: Planes, lane_space: Span, space: Span) -> int:
    """Decode into planes whose origin is the region's corner. Returns what a kernel does."""
    header, frame, lanes = jpeg.header, jpeg.frame, carve_lanes(lane_space)[0]
    transform, space = carve_transform(space)
    held, space = carve(space, np.int64, LANES)
    if len(space) < 0:
        return len(space)
    set_transform(transform, header, frame.sampling, planes.stride)
    is_marked_420 = starts.source == MARKERS and jpeg.restart_interval == 1 and frame.sampling == YUV420
    if USE_AVX512 and is_marked_420 and (region.bottom - region.top) * (region.right - region.left) >= MIN_MCUS:
        steps, scale = transform.steps, transform.scale
        result = decode_with_avx512(
            header, jpeg.scan, starts.segments, frame.columns, region, steps, scale, planes, space
        )
        if result != UNSUPPORTED:
            return result
    result, runs, stream = list_runs(jpeg, starts, region, space)
    if result != DONE:
        return result
    update_lookups(header, lanes.lookups)
    update_states(header, frame.sampling, lanes.states)
    return DONE if _decode_runs(jpeg, region, runs, stream, held, transform, planes, lane_space) else DAMAGED


@inline
def _decode_runs(
    jpeg: Jpeg,
    region: McuRange,
    runs: Span,
    stream: Span,
    held: Span,
    transform: Transform,
    planes: Planes,
    space: Span,
) -> bool:
    """Each lane holds a run, whose record moves on as it is decoded. False if a run is damaged."""
    frame, lanes, origin = jpeg.frame, carve_lanes(space)[0], 8 * address_of(stream)
    taken = working = 0
    for lane in range(LANES):
        clear(unit_of(lanes, lane), DISCARD)
        lanes.state[lane], lanes.position[lane] = PARKED, origin
        if taken < len(runs):
            held[lane], lanes.position[lane] = taken, origin + runs[taken + POSITION]
            _start_unit(lanes, lane, frame, region, runs + taken)
            taken, working = taken + RUN, working + 1
    while working:
        lane = decode_until_one_stops(space, stream)
        if lanes.state[lane] >= FIRST_MISSING:
            if not decode_missing_symbol(lanes, lane, jpeg.header, frame.sampling, stream):
                return False
            continue
        run, unit, position = runs + held[lane], unit_of(lanes, lane), lanes.position[lane] - origin
        row, column, mcus = run[ROW], run[COLUMN], _unit_length(frame, region, run)
        first_slot = SLOTS - mcus * frame.mcu_blocks
        _predict(unit, first_slot, frame.sampling, run + PREDICTIONS)
        if position > run[END] or (run[COUNT] == mcus and position < run[MIN_END]):
            return False
        if run[COUNT] > mcus:
            run[ROW], run[COLUMN] = (row, column + mcus) if column + mcus < frame.columns else (row + 1, 0)
            run[COUNT] -= mcus
            _start_unit(lanes, lane, frame, region, run)
        elif taken < len(runs):
            held[lane], lanes.position[lane] = taken, origin + runs[taken + POSITION]
            _start_unit(lanes, lane, frame, region, runs + taken)
            taken += RUN
        else:
            lanes.state[lane], working = PARKED, working - 1
        if row >= region.top and region.left <= column < region.right:
            column += mcus - frame.unit_mcus - region.left  # Where the unit would start if it were full.
            reconstruct(unit, first_slot, transform, frame, planes, row - region.top, column)
        else:
            clear(unit, DISCARD)
    return True


@inline
def _unit_length(frame: Frame, region: McuRange, run: Span) -> int:
    """The MCUs in a run's next unit. It crosses no edge of the rectangle or the image, so it is all in or all out."""
    column = run[COLUMN]
    edge = region.left if column < region.left else region.right if column < region.right else frame.columns
    return min(frame.unit_mcus, run[COUNT], edge - column)


@inline
def _start_unit(lanes: Lanes, lane: int, frame: Frame, region: McuRange, run: Span) -> None:
    lanes.state[lane] = START + (SLOTS - _unit_length(frame, region, run) * frame.mcu_blocks) * BLOCK_STATES


@inline
def _predict(unit: Span, first_slot: int, sampling: int, predictions: Span) -> None:
    """Turn the differences of DC values into the values (F.2.1.3.1). With a constant sampling, the loop unrolls."""
    if sampling == YUV444:
        _predict_slots(unit, first_slot, variable(YUV444), predictions)
    elif sampling == GREY:
        _predict_slots(unit, first_slot, variable(GREY), predictions)
    else:
        _predict_slots(unit, first_slot, variable(YUV420), predictions)


@inline
def _predict_slots(unit: Span, first_slot: int, sampling: int, predictions: Span) -> None:
    for slot in range(SLOTS):
        component, place = COMPONENT[sampling, slot], PLACES[int(sampling == YUV444), slot, 0]
        if slot >= first_slot:
            unit[place] = predictions[component] = predictions[component] + unit[place]
