"""Writing from WebDataset shards, whose number of samples is known only when the user's pipeline has run.

Workers encode whole shards into scratch files. The parent then moves those into the dataset, deleting each in turn, so
the pipeline runs once and the disk never holds much more than the finished file.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from .._utils.changes import RemarkCounts, collecting
from .._utils.credentials import without_credentials
from .._utils.extras import require
from .._utils.pool import Pool
from .._utils.progress import Progress
from ..errors import SampleError, WriteError
from .assembler import Assembler
from .chunk import ChunkEncoder
from .feed import Spool
from .partial_file import PartialFile
from .schema import Schema

_BYTES_A_CHUNK = 1 << 22
_SAMPLES_A_CHUNK = 1000


class ShardRun:
    """One pass over the shards: `encode`, then `place`."""

    def __init__(
        self, shards: Sequence[str], pipeline: Callable[[Any], Iterable[Any]], schema: Schema, seed: int, skip_bad: bool
    ) -> None:
        self._shards, self._pipeline, self._schema, self._seed = shards, pipeline, schema, seed
        self._webdataset = require("webdataset", "webdataset", "from_webdataset")
        self._skip_bad = skip_bad
        self.skipped: list[list[str]] = []
        self.changes = RemarkCounts()

    def encode(self, file: PartialFile, num_workers: int, progress: Progress) -> int:
        """Returns the number of samples, with the skipped ones."""
        total, work = 0, partial(self._spool, file)
        with Pool(min(num_workers, len(self._shards)), work, self._describe, close=[file.lock]) as pool, progress:
            for _, (count, changes, skipped) in pool.map(range(len(self._shards)), window=len(self._shards)):
                total += count
                self.changes.merge(changes)
                self.skipped += skipped
                progress.advance()
        return total

    def place(self, file: PartialFile, assembler: Assembler) -> None:
        for number in range(len(self._shards)):
            for chunk, places in Spool(file, str(number)).drain():
                assembler.add(chunk, None, [self._describe(number, place) for place in places].__getitem__)

    def _describe(self, number: int, place: int) -> str:
        return f"sample {place} of the shard {without_credentials(self._shards[number])}"

    def _spool(self, file: PartialFile, number: int, progress: memoryview) -> tuple[int, RemarkCounts, list[list[str]]]:
        # By default a WebDataset deals its shards among torch's ranks and workers, and refuses to end up with none.
        dataset = self._webdataset.WebDataset(
            self._shards[number], shardshuffle=False, nodesplitter=None, workersplitter=None, empty_check=False
        )
        spool, changes, skipped = Spool(file, str(number)), RemarkCounts(), []
        encoder, places = ChunkEncoder(self._schema, None), []
        for sample in self._pipeline(dataset):
            place = progress[0]
            try:
                with collecting() as remarks:
                    encoder.add(sample, (self._seed, number, place))
            except SampleError as error:
                if not self._skip_bad:
                    raise WriteError(f"Cannot write {self._describe(number, place)}: {error}.") from error
                shard = os.path.basename(without_credentials(self._shards[number]))
                skipped.append([f"sample {place} of the shard {shard}", str(error)])
            else:
                changes.add(remarks, self._describe(number, place))
                places.append(place)
            progress[0] += 1
            if encoder.size >= _BYTES_A_CHUNK or encoder.count >= _SAMPLES_A_CHUNK:
                spool.append(encoder.finish(), None, places)
                encoder, places = ChunkEncoder(self._schema, None), []
        spool.append(encoder.finish(), None, places)
        return progress[0], changes, skipped
