"""Holding out a share of each class for validation."""

from collections.abc import Sequence
from numbers import Real

import numpy as np
import xxhash

from ..errors import ConfigError


def is_held_out(names: Sequence[str], labels: np.ndarray | None, fraction: float) -> np.ndarray:
    """For each sample, whether it is one of those in its class whose names have the lowest hashes.

    So the choice depends on no seed and no order. A class of two or more samples has at least one on each side, and a
    class of one stays in training. Samples without labels count as one class.
    """
    check_fraction(fraction)
    encoded = (name.encode(errors="surrogateescape") for name in names)
    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, encoded), np.uint64, len(names))
    classes = np.zeros(len(names), np.int64) if labels is None else np.unique(labels, return_inverse=True)[1]
    counts = np.bincount(classes)
    held = np.minimum(np.maximum(np.floor(counts * fraction + 0.5), 1), counts - 1).astype(np.int64)
    first_kept = hashes[np.lexsort((hashes, classes))][np.cumsum(counts) - counts + held]
    return hashes < first_kept[classes]  # A name that is listed twice stays on one side.


def check_fraction(fraction: object) -> None:
    if not (isinstance(fraction, Real) and 0 < float(fraction) < 1):
        raise ConfigError(f"The validation fraction is {fraction!r}. Give a number between 0 and 1, such as 0.2.")
