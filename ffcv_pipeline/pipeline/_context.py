"""What a built-in stage may know about the batch that it is working on."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ._draws import Draws
from ._program import Program

if TYPE_CHECKING:
    from ..cuda import Transfers
    from ..format import Tables
    from ..storage import Region


@dataclass
class Context:
    """`region` and `tables` serve decoders, `transfers` serves ToDevice, and `run` returns when a program is done."""

    ids: np.ndarray
    draws: Draws
    region: Region | None = None
    tables: Tables | None = None
    transfers: Transfers | None = None
    run: Callable[[Program], None] = Program.run_here
    declarations: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)  # By the id of a built-in stage.


# Set while a user's stage runs, for the built-in code that it may call.
current: ContextVar[Context | None] = ContextVar("context", default=None)


def context_for(batch: Any) -> Context:
    """The running loader's context, or outside a loader one with unseeded draws."""
    context, count = current.get(), len(batch)
    if context is None:
        return Context(np.arange(count), Draws(secrets.randbits(64), "", np.arange(count)))
    return replace(context, ids=np.resize(context.ids, count), draws=context.draws.resized(count))
