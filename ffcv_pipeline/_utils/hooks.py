"""Callbacks that `integrations` registers and the loader calls, so that the loader need not import its adapters."""

from collections.abc import Callable

# Called with a loader and the epoch given to its sampler. A hook that moves the loader itself returns True.
on_set_epoch: list[Callable[..., bool]] = []
# Gives this process's data-parallel rank and the number of those, if the framework that knows them is running.
find_ranks: list[Callable[[], tuple[int, int] | None]] = []
