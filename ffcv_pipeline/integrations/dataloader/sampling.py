"""Starting a pass over a sampler as torch's loader does, keying its draws, and saving and resuming it.

A pass is resumed by replaying it: the generators are put back to where they stood at its start, and the batches that
were handed out are skipped. A sampler with a `state_dict` of its own is given that instead.
"""

import contextlib
import copy
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import torch
from torch.utils.data import DataLoader, IterableDataset

from ...errors import ConfigError
from ...pipeline.draws import hash_key

_VERSION = 1
_GLOBAL = "global"
_Opened = TypeVar("_Opened")


@dataclass
class Progress:
    """One pass. It holds only numbers and tensors, besides what the user's objects save, so that `torch.load` reads it.

    Attributes:
        generators: The state of each, at the start of the pass.
        seed, sampler_epoch, passes: What the draws are keyed by. `passes` counts the earlier ones with the other two.
        first_base_seed: torch's seed for its workers, in the first of those passes. If it comes up again, the generator
            has been seeded again.
        reuses_workers: With persistent workers, torch draws a base seed for the first pass only.
        batches: How many have been handed out.
        states: Of the samplers or the dataset that have a `state_dict`, after those batches.
        occurrences: For such a sampler, which is not replayed, how often each sample has come.
    """

    generators: dict[str, torch.Tensor] = field(default_factory=dict)
    seed: int | None = None
    sampler_epoch: int | None = None
    passes: int = 0
    first_base_seed: int | None = None
    reuses_workers: bool = False
    batches: int = 0
    is_finished: bool = False
    states: dict[str, Any] = field(default_factory=dict)
    occurrences: torch.Tensor | None = None

    @property
    def key(self) -> int:
        """Samplers with and without an epoch give the same keys, as long as `set_epoch` is called for every pass."""
        if self.sampler_epoch is None:
            return hash_key(self.seed, self.passes, 0)
        return hash_key(self.seed, self.sampler_epoch, self.passes)


class Pass(NamedTuple):
    """`indices` are the sampler's items that remain. From `generator`, torch's loader would draw the same base seed.

    `snapshots` has the `Progress.states` after each item that has been taken from the sampler but not handed out.
    """

    progress: Progress
    indices: Iterator[Any]
    generator: torch.Generator
    snapshots: deque[dict[str, Any]]


def samplers_of(loader: DataLoader[Any]) -> dict[str, Any]:
    """The loader's samplers and those that they wrap, outermost first, by the attributes that lead to them."""
    found: dict[str, Any] = {}
    waiting = deque([("", loader)])
    while waiting:
        path, outer = waiting.popleft()
        for name in ("batch_sampler", "sampler"):
            inner = getattr(outer, name, None)
            if inner is not None and all(inner is not known for known in found.values()):
                found[f"{path}{name}"] = inner
                waiting.append((f"{path}{name}.", inner))
    return found


def epoch_of(loader: DataLoader[Any]) -> int | None:
    """What `set_epoch` has told the sampler, if it has such a method."""
    return next((int(sampler.epoch) for sampler in _with_epochs(loader)), None)


def _with_epochs(loader: DataLoader[Any]) -> list[Any]:
    samplers = samplers_of(loader).values()
    return [one for one in samplers if hasattr(one, "set_epoch") and hasattr(getattr(one, "epoch", None), "__index__")]


def _generators(loader: DataLoader[Any]) -> dict[str, torch.Generator]:
    owners = {"loader": loader, **samplers_of(loader)}
    found = {name: getattr(owner, "generator", None) for name, owner in owners.items()}
    return {name: generator for name, generator in found.items() if isinstance(generator, torch.Generator)}


def _stateful(loader: DataLoader[Any]) -> dict[str, Any]:
    """A dataset's state can be reached only if it is read in this process."""
    owners = samplers_of(loader) | ({} if loader.num_workers else {"dataset": loader.dataset})
    return {name: one for name, one in owners.items() if hasattr(one, "state_dict") and hasattr(one, "load_state_dict")}


def _generator_states(loader: DataLoader[Any], global_state: torch.Tensor | None = None) -> dict[str, torch.Tensor]:
    states = {name: generator.get_state() for name, generator in _generators(loader).items()}
    return states | {_GLOBAL: torch.get_rng_state() if global_state is None else global_state}


def _set_generators(loader: DataLoader[Any], states: Mapping[str, torch.Tensor]) -> None:
    for name, generator in _generators(loader).items():
        if name in states:
            generator.set_state(states[name])


def _load_states(loader: DataLoader[Any], states: Mapping[str, Any]) -> None:
    for name, owner in _stateful(loader).items():
        if name in states:
            owner.load_state_dict(copy.deepcopy(states[name]))


def _draw_seed(generator: torch.Generator) -> int:
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator).item())


def _index_sampler(loader: DataLoader[Any]) -> Iterable[Any]:
    return loader.sampler if loader.batch_sampler is None else loader.batch_sampler


class Sampling:
    """All of a loader's state that moves as it runs."""

    def __init__(self) -> None:
        self._progress = Progress(is_finished=True)
        self._initial_seed: int | None = None
        self._loaded: torch.Tensor | None = None  # The global generator's state, as it was saved with the progress.
        # After a resume that did not restore torch's global generator, this state takes its place for the samplers.
        self._stand_in: torch.Tensor | None = None

    def save(self, loader: DataLoader[Any]) -> dict[str, Any]:
        state = copy.copy(vars(self._progress))
        if self._progress.occurrences is not None:
            state["occurrences"] = self._progress.occurrences.clone()
        now = _generator_states(loader, self._stand_in if self._loaded is None else self._loaded)
        return {"version": _VERSION, "progress": state, "generators": now}

    def load(self, loader: DataLoader[Any], state: Mapping[str, Any]) -> None:
        try:
            if state["version"] != _VERSION:
                raise ValueError
            progress, now = Progress(**state["progress"]), _on_cpu(state["generators"])
            progress.generators, loaded = _on_cpu(progress.generators), now[_GLOBAL]
        except (KeyError, TypeError, ValueError, AttributeError):
            raise ConfigError(
                "DataLoader.load_state_dict takes what state_dict of ffcv_pipeline's DataLoader gave, in this release "
                f"or an earlier one, but got {state!r:.80}."
            ) from None
        if progress.is_finished and progress.states:
            _load_states(loader, progress.states)
            with torch.random.fork_rng(devices=[]):  # Their next pass starts once they have seen the end of that one.
                is_iterable = isinstance(loader.dataset, IterableDataset)
                deque(loader.dataset if is_iterable else _index_sampler(loader), maxlen=0)  # type: ignore[arg-type]
        _set_generators(loader, now)
        self._progress, self._loaded = progress, loaded

    def start(
        self,
        loader: DataLoader[Any],
        open_pass: Callable[[Pass], _Opened],
        wrap: Callable[[Iterable[Any], Progress], Iterable[Any]] | None = None,
        replacing: Progress | None = None,
    ) -> tuple[Pass, _Opened]:
        """Begin the next pass, or go on with a loaded one. `wrap` may put another iterable in the sampler's place.

        `replacing` is a pass that has not been used, and whose random numbers are used again.
        """
        initial_seed = (loader.generator or torch.default_generator).initial_seed()
        is_reseeded = self._loaded is None and initial_seed != self._initial_seed
        is_resumed = self._loaded is not None and not self._progress.is_finished
        if self._loaded is not None or is_reseeded:
            is_restored = self._loaded is None or torch.equal(self._loaded, torch.get_rng_state())
            self._stand_in = None if is_restored else self._loaded
        last, self._initial_seed, self._loaded = self._progress, initial_seed, None
        if is_resumed:
            progress = replace(last, occurrences=copy.deepcopy(last.occurrences))
            for sampler in _with_epochs(loader) if last.sampler_epoch is not None else ():
                sampler.set_epoch(last.sampler_epoch)
            _load_states(loader, last.states)
        elif replacing:
            progress = Progress(replacing.generators, reuses_workers=replacing.reuses_workers)
        else:
            reuses_workers = loader.persistent_workers and last.seed is not None
            progress = Progress(_generator_states(loader, self._stand_in), reuses_workers=reuses_workers)
        is_replayed, epoch = is_resumed or replacing is not None, epoch_of(loader)

        with self._generators_at(loader, progress.generators, is_replayed):
            sampler = wrap(_index_sampler(loader), progress) if wrap else _index_sampler(loader)
            # In the order of torch's own calls, since any of them may draw. With workers, it starts the sampler twice.
            indices, source, base_seed = iter(sampler), loader.generator or torch.default_generator, None
            generator = source.clone_state()
            if not progress.reuses_workers:
                base_seed = _draw_seed(source)
                indices = iter(sampler) if wrap or loader.num_workers else indices
            if not is_resumed:
                _choose_key(progress, Progress() if is_reseeded else last, epoch, initial_seed, base_seed)
            if progress.batches and not progress.states.keys() - {"dataset"}:
                deque(itertools.islice(indices, progress.batches), maxlen=0)
            snapshots: deque[dict[str, Any]] = deque()
            if stateful := {name: one for name, one in _stateful(loader).items() if name != "dataset"}:
                indices = _with_snapshots(indices, stateful, snapshots)
            if is_replayed or self._stand_in is not None:  # Most samplers draw when their first item is asked for.
                indices = itertools.chain(list(itertools.islice(indices, 1)), indices)
            begun = Pass(progress, indices, generator, snapshots)
            opened = open_pass(begun)
        self._progress = progress
        return begun, opened

    @contextlib.contextmanager
    def _generators_at(
        self, loader: DataLoader[Any], states: Mapping[str, torch.Tensor], is_replayed: bool
    ) -> Iterator[None]:
        """torch's global generator is the user's, so it is only borrowed to replay a pass or to run the stand-in."""
        if not is_replayed and self._stand_in is None:
            yield
            return
        _set_generators(loader, states)
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(states[_GLOBAL])
            yield
            if not is_replayed:
                self._stand_in = torch.get_rng_state()


def advance(loader: DataLoader[Any], begun: Pass) -> None:
    """Note that the next batch of the pass has been handed out."""
    progress = begun.progress
    progress.batches += 1
    progress.states = begun.snapshots.popleft() if begun.snapshots else {}
    if not loader.num_workers and "dataset" in (stateful := _stateful(loader)):
        progress.states["dataset"] = copy.deepcopy(stateful["dataset"].state_dict())


def _choose_key(
    progress: Progress, last: Progress, epoch: int | None, initial_seed: int, base_seed: int | None
) -> None:
    """A sampler's epoch and torch's seed are the same on any number of ranks, and in a run that has been restarted.

    Without an epoch, the first base seed stands for torch's seed, or a loader that is made anew for each epoch would
    repeat its draws. Straight after `manual_seed` the two are equal.
    """
    progress.sampler_epoch, progress.seed, progress.first_base_seed = epoch, last.seed, base_seed
    if last.seed is None:
        is_own = epoch is None and base_seed is not None
        progress.seed = base_seed if is_own else _draw_seed(torch.Generator().manual_seed(initial_seed))
    elif epoch == last.sampler_epoch and (base_seed is None or base_seed != last.first_base_seed):
        progress.passes, progress.first_base_seed = last.passes + 1, last.first_base_seed


def _with_snapshots(indices: Iterator[Any], stateful: Mapping[str, Any], snapshots: deque[Any]) -> Iterator[Any]:
    for item in indices:
        snapshots.append({name: copy.deepcopy(sampler.state_dict()) for name, sampler in stateful.items()})
        yield item


def _on_cpu(states: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """`torch.load` may have mapped a whole checkpoint to a GPU."""
    return {name: state.cpu() for name, state in states.items()}
