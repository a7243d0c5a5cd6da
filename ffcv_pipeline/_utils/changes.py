"""Telling the user what writing changed in their samples, in one line for each kind of change.

The code that makes a change is deep inside a worker and does not know which sample it has. It calls `remark`, and the
writer, which does know, collects the remarks around each sample.
"""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

_EXAMPLES = 3
_collected: ContextVar[set[str] | None] = ContextVar("collected", default=None)


def remark(change: str) -> None:
    """`change` is a sentence without its full stop, and is the same for all samples that it applies to."""
    if (collected := _collected.get()) is not None:
        collected.add(change)


def is_collecting() -> bool:
    return _collected.get() is not None


@contextlib.contextmanager
def collecting() -> Iterator[set[str]]:
    collected: set[str] = set()
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


class RemarkCounts:
    """How many samples each change was made to, and the first few of them."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.examples: dict[str, list[str]] = {}

    def add(self, changes: Iterable[str], sample: str) -> None:
        for change in changes:
            self._count(change, 1, [sample])

    def merge(self, other: "RemarkCounts") -> None:
        for change, count in other.counts.items():
            self._count(change, count, other.examples[change])

    def lines(self) -> Iterator[str]:
        for change, examples in sorted(self.examples.items()):
            more = self.counts[change] - len(examples)
            yield f"{change}: {', '.join(examples)}{f' and {more:,} more' if more else ''}."

    def _count(self, change: str, count: int, examples: list[str]) -> None:
        self.counts[change] += count
        self.examples[change] = [*self.examples.get(change, ()), *examples][:_EXAMPLES]
