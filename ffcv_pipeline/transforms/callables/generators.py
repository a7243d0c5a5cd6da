"""Giving code that draws from torch's global generator a seed of its own, while other threads go on using that."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...errors import PipelineError


class TorchGenerators(TorchDispatchMode):
    """Hands its own generator to each of torch's random operations. A mode affects only the thread that entered it."""

    def __init__(self) -> None:
        super().__init__()
        self._generators: dict[torch.device, torch.Generator] = {}
        self._seed = 0

    def seed(self, seed: int) -> None:
        self._seed = seed
        for generator in self._generators.values():
            generator.manual_seed(seed)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags or _is_given_generator(args, kwargs):
            return func(*args, **kwargs)
        tensors = (argument.device for argument in args if isinstance(argument, torch.Tensor))
        device = torch.device(kwargs.get("device") or next(tensors, "cpu"))
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed)
        return _with_generator(func, args, kwargs, self._generators[device])


def _is_given_generator(args: Any, kwargs: dict[str, Any]) -> bool:
    return any(isinstance(argument, torch.Generator) for argument in (*args, *kwargs.values()))


def _with_generator(func: Any, args: Any, kwargs: dict[str, Any], generator: torch.Generator) -> Any:
    names, packet = _argument_names(func) | {"generator"}, func.overloadpacket
    for overload in (func, *(getattr(packet, name) for name in packet.overloads())):
        if _argument_names(overload) == names and _positional_types(overload) == _positional_types(func):
            return overload(*args, **kwargs | {"generator": generator})
    if packet in (torch.ops.aten.rand_like, torch.ops.aten.randn_like):  # Older torch has no such overloads.
        blank = torch.empty_like(*args, **kwargs)
        return (blank.uniform_ if packet is torch.ops.aten.rand_like else blank.normal_)(generator=generator)
    if packet is torch.ops.aten.native_dropout:  # What dropout becomes on a GPU.
        values, chance, is_training = args
        if is_training is not False:
            kept = torch.empty_like(values, dtype=torch.bool).bernoulli_(1 - chance, generator=generator)
            return values * kept / ((1 - chance) or 1), kept
    if packet is torch.ops.aten.native_dropout or any("dropout" in name for name in names):
        return func(*args, **kwargs)  # Attention and recurrent layers draw only if they are trained with dropout.
    raise PipelineError(f"it draws with {func}, which takes no generator. Draw with torch.rand or torch.randint")


def _arguments(overload: Any) -> list[Any]:
    return overload._schema.arguments  # noqa: SLF001  torch describes an operator nowhere else.


def _argument_names(overload: Any) -> set[str]:
    return {argument.name for argument in _arguments(overload)}


def _positional_types(overload: Any) -> list[str]:
    return [str(argument.type) for argument in _arguments(overload) if not argument.kwarg_only]


def call_each(
    transform: Callable[[Any], Any], inputs: list[Any], seeds: list[int], seed_more: Callable[[int], None] | None = None
) -> list[Any]:
    """Each call draws from its own seed. `seed_more` seeds generators other than torch's."""
    results, generators = [], TorchGenerators()
    for value, seed in zip(inputs, seeds, strict=True):
        generators.seed(seed)
        if seed_more:
            seed_more(seed)
        with generators:
            results.append(transform(value))
    return results
