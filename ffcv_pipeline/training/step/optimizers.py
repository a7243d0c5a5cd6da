"""Optimisers and loss scaling that decide everything on the device.

A step needs an optimiser that reads two tensors from its own attributes, as torch's fused ones do: it divides the
gradients by `grad_scale`, and changes nothing if `found_inf` is 1.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import ConfigError
from ..config import Config
from ..model.layers import BATCH_NORMS
from .average import lerp_
from .gradients import flat_views

_NORMS = (*BATCH_NORMS, nn.InstanceNorm2d, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)
_FIRST_SCALE, _GROWTH, _BACKOFF, _STEPS_TO_GROW = 65536.0, 2.0, 0.5, 2000  # As in torch's GradScaler.


def build_optimizer(
    model: nn.Module, config: Config, heads: Sequence[str], head_ratio: float = 1.0
) -> torch.optim.Optimizer:
    """Each group has a `ratio`, the multiple of the schedule's rate at which it learns."""
    training = config.training
    in_head = {parameter for name in heads for parameter in model.get_submodule(name).parameters()}
    undecayed = _without_decay(model, training.decay_biases)
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in model.parameters():
        if parameter.requires_grad or training.eval_only:
            ratio = head_ratio if parameter in in_head else config.lr.backbone_ratio
            groups.setdefault((ratio, 0.0 if parameter in undecayed else training.weight_decay), []).append(parameter)
    if not groups:
        raise ConfigError(f"{config.model.arch} has nothing to train: none of its parameters requires a gradient.")
    listed = [{"params": members, "ratio": ratio, "weight_decay": decay} for (ratio, decay), members in groups.items()]
    betas = training.momentum, training.beta2
    if training.optimizer == "adamw":
        return torch.optim.AdamW(listed, config.lr.lr, betas=betas, fused=True)
    if training.optimizer == "lamb":
        return Lamb(listed, config.lr.lr, betas)
    return fused_sgd(listed, config.lr.lr, training.momentum)


def _without_decay(model: nn.Module, decay_biases: bool) -> set[nn.Parameter]:
    norms = [module for module in model.modules() if isinstance(module, _NORMS)]
    undecayed = {parameter for norm in norms for parameter in norm.parameters(recurse=False)}
    if not decay_biases:
        patterns = ["*.bias", *getattr(model, "no_weight_decay", tuple)()]
        for name, parameter in model.named_parameters():
            if parameter.ndim <= 1 or any(fnmatchcase(name, pattern) for pattern in patterns):
                undecayed.add(parameter)
    return undecayed


def fused_sgd(parameters: Any, rate: float, momentum: float) -> torch.optim.Optimizer:
    optimizer = torch.optim.SGD(parameters, rate, momentum, fused=True)
    _complete_state(optimizer)
    return optimizer


def load_optimizer(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """The groups' settings stay the config's. A checkpoint's could turn `fused` off, and with it all skipping."""
    optimizer.load_state_dict({"state": saved["state"], "param_groups": optimizer.state_dict()["param_groups"]})
    _complete_state(optimizer)


def _complete_state(optimizer: torch.optim.Optimizer) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            state = optimizer.state[parameter]
            for name, value in state.items():
                # Fused kernels go through memory in order, and a checkpoint may have been saved in another layout.
                if name != "step" and value.stride() != parameter.stride():
                    state[name] = torch.empty_like(parameter).copy_(value)
            if group.get("momentum"):  # Fused SGD would leave it uninitialised if the first step were skipped.
                state.setdefault("momentum_buffer", torch.zeros_like(parameter))


class LossScale:
    """What the loss is multiplied by, so that float16 gradients do not underflow. It stays 1 for other types.

    It follows the rule of torch's GradScaler, and its state is in that format.
    """

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self._is_enabled = dtype == torch.float16
        self.value = torch.full((), _FIRST_SCALE if self._is_enabled else 1.0, dtype=torch.float32, device=device)
        self._good_steps = torch.zeros((), dtype=torch.int32, device=device)

    def update(self, found_inf: Tensor) -> None:
        if self._is_enabled:
            torch._amp_update_scale_(self.value, self._good_steps, found_inf, _GROWTH, _BACKOFF, _STEPS_TO_GROW)

    def state_dict(self) -> dict[str, Any]:
        if not self._is_enabled:
            return {}
        rule = {"growth_factor": _GROWTH, "backoff_factor": _BACKOFF, "growth_interval": _STEPS_TO_GROW}
        return {"scale": self.value.item(), "_growth_tracker": self._good_steps.item(), **rule}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """With `training.precision=auto`, a run may move between a GPU, which scales, and a CPU, which does not."""
        if self._is_enabled and state:
            self.value.fill_(state["scale"])
            self._good_steps.fill_(state["_growth_tracker"])


_EPSILON = 1e-6


class Lamb(torch.optim.Optimizer):
    """LAMB (You et al., 2020): Adam's update, scaled for each tensor to the size of its weights.

    As in timm, groups without weight decay take Adam's own update. Clipping is left to the step.
    """

    grad_scale: Tensor
    found_inf: Tensor

    def __init__(self, parameters: Any, rate: float, betas: tuple[float, float]) -> None:
        # `capturable` has load_state_dict put the count of steps on the device.
        super().__init__(parameters, {"lr": rate, "betas": betas, "weight_decay": 0.0, "capturable": True})
        self._scratch = [flat_views(group["params"], group["params"][0].device) for group in self.param_groups]
        for group in self.param_groups:
            for parameter in group["params"]:
                self.state[parameter] = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
            first = group["params"][0]  # It keeps the count for its group.
            self.state[first]["step"] = torch.zeros((), device=first.device)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group, (flat, pieces) in zip(self.param_groups, self._scratch, strict=True):
            self._step_group(group, flat, pieces)

    def _step_group(self, group: dict[str, Any], flat: Tensor, pieces: list[Tensor]) -> None:
        parameters, (beta1, beta2) = group["params"], group["betas"]
        means, squares = ([self.state[member][name] for member in parameters] for name in ("exp_avg", "exp_avg_sq"))
        taken = 1 - self.found_inf
        steps = self.state[parameters[0]]["step"].add_(taken).clamp(min=1).double()

        # A skipped step multiplies every change by 0, which is not enough until its infinities are gone.
        torch._foreach_copy_(pieces, [parameter.grad for parameter in parameters])
        flat.div_(self.grad_scale).masked_fill_(self.found_inf > 0, 0)
        lerp_(means, pieces, taken * (1 - beta1))
        flat.square_()
        lerp_(squares, pieces, taken * (1 - beta2))

        torch._foreach_copy_(pieces, squares)
        flat.div_((1 - beta2**steps).float()).sqrt_().add_(_EPSILON).mul_((1 - beta1**steps).float()).reciprocal_()
        torch._foreach_mul_(pieces, means)
        if group["weight_decay"]:
            torch._foreach_add_(pieces, parameters, alpha=group["weight_decay"])
            weights, updates = (torch.stack(torch._foreach_norm(tensors)) for tensors in (parameters, pieces))  # noqa: SLF001
            trust = torch.where((weights > 0) & (updates > 0), weights / updates, 1)
            torch._foreach_mul_(pieces, trust.unbind())
        flat.mul_(taken * group["lr"])
        torch._foreach_sub_(parameters, pieces)
