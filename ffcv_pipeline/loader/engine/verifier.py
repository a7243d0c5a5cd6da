"""Checking a sample's values against their checksums, as the first thing that a worker does with it."""

import numpy as np

from ...kernels.checksum import CHECK, CONSTANTS, check_sample
from ...pipeline.program import Call
from ...sources.dataset import Dataset
from ...storage.region import Region


class Verifier:
    """`verify` is the Loader's argument: None checks each sample once, True each time, and False never."""

    def __init__(self, dataset: Dataset, verify: bool | None) -> None:
        self._dataset, self._is_once = dataset, verify is None
        self._checksums = dataset.checksums() if verify is None or verify else None
        self._is_unchecked = self._checksums and self._checksums.is_covered.copy()

    def prepare(self, ids: np.ndarray, region: Region) -> Call | None:
        """None if none of these samples needs a check."""
        if self._checksums is None or self._is_unchecked is None or not (is_wanted := self._is_unchecked[ids]).any():
            return None
        entries, checksums, _ = self._checksums
        starts, ends = (column[ids] for column in self._dataset.extents)
        offsets = region.locate(starts, ends - starts)
        assert offsets.min() >= 0, "a batch's region holds the whole of its samples"
        checks = np.empty(len(ids), CHECK)
        checks["sample"], checks["origin"] = np.where(is_wanted, ids, -1), region.data.ctypes.data + offsets - starts
        checks["entries"], checks["checksums"] = entries.ctypes.data, checksums.ctypes.data
        checks["count"] = len(entries)

        def fail(slot: int, result: int) -> None:
            raise self._dataset.sample_error(int(ids[slot]), "fails its checksum")

        return Call(check_sample, checks, CONSTANTS, fail)

    def mark_passed(self, ids: np.ndarray) -> None:
        if self._is_once and self._is_unchecked is not None:
            self._is_unchecked[ids] = False
