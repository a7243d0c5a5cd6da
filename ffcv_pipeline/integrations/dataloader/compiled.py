"""From a loader's dataset and transforms to specs and plans for our own engine."""

import contextlib
import pickle
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate

from ...errors import DatasetError
from ...format.column import Column
from ...loader.engine.resources import Resources
from ...loader.graph import Graph
from ...loader.ordering import SharedOrdering
from ...loader.plan import Plan, make_plan
from ...loader.spec import LoaderSpec
from ...pipeline import State
from ...pipeline.adapter import GeneratedCode
from ...pipeline.context import Context
from ...pipeline.geometry import SizesDiffer
from ...pipeline.stage import Stage
from ...pipeline.steps import BatchStep, Step
from ...reader import Reader
from ...traversal_order import Sequential
from .datasets import FolderLeaf, Leaf, Obstacle, ReaderLeaf, leaf_of, members_of, reader_of_paths, sample_ids
from .occurrences import with_keys
from .sampling import Progress
from .translate import Untranslatable, translate

_MOST_PARTS = 8  # Each has its own threads.
_CACHE_BYTES = 10**9
_SIZES_TRIED = 8
_REGISTER = "replace that transform, or give it a stage with ffcv_pipeline.register_transform"


@dataclass(eq=False)
class Source:
    """What is kept of a part from epoch to epoch. `contents` is its paths or its Reader's dataset.

    `bad` has the samples that the kernels or the libraries have given up on, which the dataset itself is asked for.
    """

    contents: Any
    reader: Reader
    bad: set[int] = field(default_factory=set)
    resources: dict[tuple[int, ...], Resources] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Part:
    """Leaves that one pipeline serves. Their samples have the ids from `first_id` on."""

    first_id: int
    source: Source
    spec: LoaderSpec
    plan: Plan
    sample_type: type
    asks_dataset: bool  # About a bad sample.

    def resources(self) -> Resources:
        options = self.spec.batch_size, self.spec.num_workers, self.spec.batches_ahead
        if options not in self.source.resources:
            self.source.resources = {options: Resources(self.spec)}
        return self.source.resources[options]


class Compiled:
    """A loader's dataset and transforms as they stand now. Raises Obstacle. `sources` are those of the last one."""

    def __init__(self, loader: DataLoader[Any], sources: Iterable[Source]) -> None:
        groups = _group(list(map(leaf_of, members_of(loader.dataset))))
        if loader.batch_sampler is None:
            raise Obstacle("batch_size is None", "give a batch_size or a batch_sampler")
        self.leaves = [leaf for group in groups for leaf in group]
        self.starts = np.cumsum([0, *(len(leaf.dataset) for leaf in self.leaves)])
        first_ids = {id(leaf.dataset): int(start) for leaf, start in zip(self.leaves, self.starts, strict=False)}
        self._ids = sample_ids(loader.dataset, first_ids)
        self.parts = [
            _make_part(loader, group, first_ids[id(group[0].dataset)], sources)
            for group in groups
            if any(len(leaf.dataset) for leaf in group)
        ]

    def keyed(self, batch_sampler: Iterable[Any], progress: Progress) -> Iterable[Any]:
        counts = np.zeros(self.starts[-1], np.int32)
        if progress.occurrences is not None and len(progress.occurrences) == len(counts):
            counts[:] = progress.occurrences.cpu().numpy()
        progress.occurrences = None if progress.occurrences is None else torch.from_numpy(counts.copy())
        return with_keys(batch_sampler, self._ids, counts)


def _group(leaves: list[Leaf]) -> list[list[Leaf]]:
    """Folders with equal transforms load as one."""
    groups: dict[object, list[Leaf]] = {}
    for leaf in leaves:
        key: object = id(leaf.transform if isinstance(leaf, FolderLeaf) else leaf)
        if isinstance(leaf, FolderLeaf) and len(leaves) > 1:
            with contextlib.suppress(Exception):
                key = pickle.dumps(leaf.transform)
        groups.setdefault(key, []).append(leaf)
    if len(groups) > _MOST_PARTS:
        cause = f"the ConcatDataset has {len(groups)} Readers or different transforms, of which {_MOST_PARTS} compile"
        raise Obstacle(cause, "give the folders one transform, and the files to one Reader")
    return list(groups.values())


def _make_part(loader: DataLoader[Any], leaves: list[Leaf], first_id: int, sources: Iterable[Source]) -> Part:
    first = leaves[0]
    if first.transform is None:
        raise Obstacle("the dataset has no transform", "give it one that ends in a tensor")
    try:
        translation = translate(first.transform)
    except Untranslatable as error:
        raise Obstacle(str(error), _REGISTER) from None
    if isinstance(first, ReaderLeaf):
        first.check_fields()
        contents, image_name = first.dataset.dataset, first.image_name
    else:
        contents, image_name = [path for leaf in leaves if isinstance(leaf, FolderLeaf) for path in leaf.paths], "image"
    source = next((known for known in sources if known.contents == contents), None) or Source(
        contents, Reader(contents) if isinstance(first, ReaderLeaf) else reader_of_paths(contents)
    )
    pins = pins_memory(loader) and loader.collate_fn is default_collate
    pipelines: dict[str, list[Stage]] = {name: [_StoredValues()] for name in source.reader.field_names}
    pipelines[image_name] = [*translation.stages, *([_Pin()] if pins else [])]
    # The size of a batch sampler's batches may vary, so it must not be given the plan for single images.
    batch_size = loader.batch_size or max(getattr(loader.batch_sampler, "batch_size", None) or 0, 2)
    spec = LoaderSpec(
        source.reader.dataset,
        Graph(source.reader, pipelines),
        SharedOrdering(Sequential, np.zeros(1, np.int64), None, 0),
        batch_size,
        seed=0,
        num_workers=max(loader.num_workers, 1),
        batches_ahead=min(loader.prefetch_factor or 2, 255) + 1,
        os_cache=True,
        cache_bytes=_CACHE_BYTES,
    )
    try:
        if translation.size is None and batch_size > 1 and _has_several_sizes(source.reader, image_name):
            raise SizesDiffer
        plan = make_plan(spec, GeneratedCode())
    except SizesDiffer:
        raise Obstacle("the transform gives images of different sizes", "end its geometry with a crop") from None
    return Part(first_id, source, spec, plan, translation.sample_type, isinstance(first, FolderLeaf))


def _has_several_sizes(reader: Reader, image_name: str) -> bool:
    """A few images usually show it, which spares the plan its pass over all of their headers."""
    if reader.columns[image_name].is_known:
        return False
    try:
        rows = reader.dataset.read(np.linspace(0, len(reader) - 1, _SIZES_TRIED, dtype=np.int64)).rows[image_name]
    except DatasetError:
        return False
    return len(set(rows[["height", "width"]].tolist())) > 1


def pins_memory(loader: DataLoader[Any]) -> bool:
    accelerator = torch.accelerator.current_accelerator(check_available=True) if loader.pin_memory else None
    return accelerator is not None and accelerator.type != "mps"


class _StoredValues(Stage):
    """A list of a field's values, as `Reader` gives them."""

    is_decoder = True

    def bind(self, state: State, column: Column) -> Step:
        def decode(ids: np.ndarray, context: Context) -> list[Any]:
            values: list[Any] = []
            try:
                values.extend(column.field.deserialise(row, context.encoded.value) for row in context.rows(column))
            except DatasetError:
                raise
            except ValueError as error:
                problem = f"has an unreadable {column.name!r}: {error}"
                raise context.encoded.sample_error(int(ids[len(values)]), problem) from error
            return values

        return BatchStep(replace(state, jit_mode=False, shape=(), dtype=np.dtype(object)), decode, reads_storage=True)


class _Pin(Stage):
    """On the batch thread, as torch does it on a thread of its own."""

    def bind(self, state: State, column: Column) -> Step:
        device = torch.accelerator.current_device_index()

        def pin(batch: torch.Tensor, context: Context) -> torch.Tensor:
            torch.accelerator.set_device_index(device)  # Pinning makes a context on the thread's current device.
            return batch.pin_memory()

        return BatchStep(state, pin)
