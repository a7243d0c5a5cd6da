"""Surviving the loss of a mapped page.

The system sends SIGBUS to a thread that touches a page which cannot be read, or which the file no longer has. No check
beforehand can rule that out, because the page may go at any moment after it. So a handler notes the loss and maps zeros
over the file, the thread goes on, and whoever owns the mapping asks `lost_byte` before trusting anything made from it.

A handler belongs to the whole process. This one passes any SIGBUS that is not its own to the one that it replaced.
faulthandler's is remembered apart, and used only while it is enabled: once disabled it returns without doing anything,
and the fault would repeat for ever.
"""

import ctypes
import faulthandler
import signal
import sys
import weakref
from collections import deque
from typing import Any

import llvmlite.binding
import numpy as np
from numba import types

from .._jit import Code, native, primitive, span_at
from .._jit.primitive import I8, I64
from .._jit.system import fetch_add
from .system import get_signal_action, map_zeros, raise_bus_error, set_bus_error_action

_IS_MAC = sys.platform == "darwin"
_SIGINFO_ON_STACK = 0x41 if _IS_MAC else 0x08000004  # SA_SIGINFO | SA_ONSTACK
_RESET_ON_ENTRY = 0x4 if _IS_MAC else -(1 << 31)  # SA_RESETHAND
_SIGILL = int(signal.SIGILL)  # faulthandler has the same handler for it, which shows whether that is enabled.
_SI_CODE, _SI_ADDR = 8, 24 if _IS_MAC else 16  # Offsets in `siginfo_t`.
_LAST_FAULT_CODE = 5  # Any code but 1 to 5 means that a process sent the signal.


class _Action(ctypes.Structure):
    """`struct sigaction`."""

    _fields_ = (
        ("handler", ctypes.c_int64),
        ("mask", ctypes.c_uint32 * (1 if _IS_MAC else 32)),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


# A watched mapping is four int64s, in a linked list. Entries are reused, with a size of 0 meanwhile, and never freed,
# so that the handler can walk the list at any moment without a lock. `_LOST` is 0, or a lost byte's offset plus 1.
_NEXT, _START, _SIZE, _LOST = range(4)
_Entry = ctypes.c_int64 * 4


class _State(ctypes.Structure):
    _fields_ = (("first_entry", ctypes.c_int64), ("replaced", _Action), ("faulthandler", _Action), ("scratch", _Action))


_REPLACED, _FAULTHANDLER, _SCRATCH = _State.replaced.offset, _State.faulthandler.offset, _State.scratch.offset
_STATE_SYMBOL = "ffcv_pipeline_bus_errors"  # Cached code cannot hold an address, but it can name a symbol.

_libc = ctypes.PyDLL(None)  # These calls are too short to be worth releasing the GIL for.
_libc.calloc.restype = ctypes.c_void_p
_state = _State.from_address(_libc.calloc(1, ctypes.sizeof(_State)))
_free_entries: deque[Any] = deque()
llvmlite.binding.add_symbol(_STATE_SYMBOL, ctypes.addressof(_state))


class Watch:
    """Guards the mapped bytes of `data` for as long as that array, or a view of it, lives."""

    def __init__(self, data: np.ndarray) -> None:
        self._data = data
        self._action = _Action(handler=_handle.address, flags=_SIGINFO_ON_STACK)
        self._entry = _take_entry()
        self._entry[_START], self._entry[_LOST] = data.ctypes.data, 0
        self._entry[_SIZE] = data.nbytes
        weakref.finalize(data, _release, self._entry).atexit = False
        self.arm()

    @property
    def lost_byte(self) -> int | None:
        """The offset of a byte that could not be read. From then on the whole mapping reads as zeros."""
        return self._entry[_LOST] - 1 if self._entry[_LOST] else None

    def arm(self) -> None:
        """Install the handler, again if faulthandler or another library has since installed its own."""
        replaced = _Action()
        _libc.sigaction(signal.SIGBUS, ctypes.byref(self._action), ctypes.byref(replaced))
        if replaced.handler == self._action.handler:
            return
        other = _Action()
        _libc.sigaction(_SIGILL, None, ctypes.byref(other))
        if faulthandler.is_enabled() and replaced.handler == other.handler:
            replaced.flags |= _RESET_ON_ENTRY  # It may already have had this signal, and then would not stand down.
            _state.faulthandler = replaced
        else:
            _state.replaced, _state.faulthandler = replaced, _Action()


def _take_entry() -> Any:
    try:
        return _free_entries.pop()
    except IndexError:
        address = _libc.calloc(1, ctypes.sizeof(_Entry))
    entry = _Entry.from_address(address)
    entry[_NEXT] = _state.first_entry  # There is no call between these two lines, so no other thread runs there.
    _state.first_entry = address
    return entry


def _release(entry: Any) -> None:
    entry[_SIZE] = 0
    _free_entries.append(entry)


@primitive(types.int64)
def _state_address(code: Code) -> Any:
    return code.builder.ptrtoint(code.context.get_c_value(code.builder, I8, _STATE_SYMBOL), I64)


@native
def _handle(signal_number: int, info: int, context: int) -> int:
    state = _state_address()
    is_fault = 0 < span_at(info + _SI_CODE, np.int32, 1)[0] <= _LAST_FAULT_CODE
    address = span_at(info + _SI_ADDR, np.int64, 1)[0]
    link = span_at(state, np.int64, 1)[0]
    while is_fault and link:
        entry = span_at(link, np.int64, 4)
        size = fetch_add(entry, _SIZE, 0)  # The size is written last, so it is read first.
        if 0 <= address - entry[_START] < size:
            entry[_LOST] = address - entry[_START] + 1  # Before any thread can see a zero.
            if map_zeros(entry[_START], size) == entry[_START]:
                return 0
        link = entry[_NEXT]
    # The replaced handler gets the signal next. Each gets it once, so if all hand it back, the default action follows.
    get_signal_action(_SIGILL, state + _SCRATCH)
    saved = span_at(state + _FAULTHANDLER, np.int64, 1)[0]
    is_enabled = saved != 0 and saved == span_at(state + _SCRATCH, np.int64, 1)[0]
    action = state + (_FAULTHANDLER if is_enabled else _REPLACED)
    set_bus_error_action(action)
    span_at(action, np.int64, 1)[0] = 0
    if not is_fault:  # A fault happens again by itself.
        raise_bus_error()
    return 0
