"""Making many range requests at once."""

import threading
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from .urls import CONNECTIONS

REQUEST_SIZE = 8 << 20  # Long enough that the cost of a request hardly counts, short enough to repeat.
_BYTES_IN_FLIGHT = 64 << 20

_Item = TypeVar("_Item")


class Request(NamedTuple):
    """`run` fetches `size` bytes and puts them where they belong."""

    size: int
    run: Callable[[], None]


def split_range(start: int, end: int) -> list[tuple[int, int]]:
    """The ranges in which to ask for these bytes."""
    count = -(-(end - start) // REQUEST_SIZE)
    return list(pairwise(start + (end - start) * number // count for number in range(count + 1))) if count else []


def fetch_all(requests: Sequence[Request], stop: np.ndarray | None = None, room: int = _BYTES_IN_FLIGHT) -> None:
    """Run the requests, about `room` bytes of them at a time. None is begun once the int64 in `stop` is set."""
    if requests:
        mean_size = sum(request.size for request in requests) // len(requests) + 1
        for_each(lambda request: request.run(), requests, stop, min(max(room // mean_size, 2), CONNECTIONS))


def for_each(
    work: Callable[[_Item], object], items: Sequence[_Item], stop: np.ndarray | None = None, threads: int = CONNECTIONS
) -> None:
    """Work on the items concurrently. The first failure ends the work, and is raised.

    Unlike those of a ThreadPoolExecutor, these threads let the process exit while a server keeps them waiting.
    """
    waiting, errors = iter(items), list[BaseException]()

    def serve() -> None:
        try:
            for item in waiting:
                if errors or (stop is not None and stop[0]):
                    return
                work(item)
        except BaseException as error:
            errors.append(error)

    helpers = [threading.Thread(target=serve, name="ffcv-fetch", daemon=True) for _ in items[1:threads]]
    try:
        for helper in helpers:
            helper.start()
        serve()
        if not errors:
            for helper in helpers:
                helper.join()
    except BaseException as error:  # Ctrl-C, or no more threads.
        errors.append(error)
    if errors:
        raise errors[0]
