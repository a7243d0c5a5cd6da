"""What a loader keeps from epoch to epoch. A pickled loader leaves it behind."""

from ...cuda import SideStreams
from ...sources.dataset import ReadOptions
from ...storage.buffers import Buffers
from ..spec import LoaderSpec
from .verifier import Verifier


class Resources:
    """`skipped` has the problem of each sample that `skip_bad` has replaced, by id."""

    def __init__(self, spec: LoaderSpec) -> None:
        options = ReadOptions(*(getattr(spec, name) for name in ReadOptions._fields))
        self.prefetcher = spec.dataset.prefetcher(options)
        self.verifier = Verifier(spec.dataset, spec.verify)
        self.skipped: dict[int, str] = {}
        self.buffers = Buffers(spec.batches_ahead + 2)
        self.streams = SideStreams()
