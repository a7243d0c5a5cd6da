"""The small dialect of Numba that native code here is written in.

Native code allocates nothing, raises nothing and never touches a Python object, so it runs without the GIL. It sees
memory through spans, which NUMBA_BOUNDSCHECK=1 turns into checked accesses that abort the process when they stray.
"""

from .compile import Native, inline, native, routine
from .primitive import Code, primitive
from .span import Span, address_of, carve, clear, copy, record_at, span_at, view

__all__ = [
    "Code",
    "Native",
    "Span",
    "address_of",
    "carve",
    "clear",
    "copy",
    "inline",
    "native",
    "primitive",
    "record_at",
    "routine",
    "span_at",
    "view",
]
