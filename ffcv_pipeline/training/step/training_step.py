"""One training step, from tensors to a tensor. It decides everything on the device, so the host never waits for it."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import ConfigError
from ..config import TrainingSection
from ..distributed import collectives
from ..distributed.ranks import Ranks
from ..messages import warn
from ..model.fused import fuse
from .average import WeightAverage
from .gradients import Accumulator, Criterion
from .graphs import Graphs
from .methods import choose_method
from .optimizers import LossScale


class TrainingStep:
    """All ranks make one and call it together. The model must be on its device, and its tensors must stay in place.

    Args:
        optimizer: One of the kind that the module `optimizers` describes.
        global_batch_size: The images in a step, on all ranks together.
        may_skip_parameters: Whether some parameters may get no gradient, which DDP does not allow.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        criterion: Criterion,
        settings: TrainingSection,
        ranks: Ranks,
        global_batch_size: int,
        *,
        may_skip_parameters: bool = False,
    ) -> None:
        self._optimizer: Any = optimizer
        self._settings, self._ranks = settings, ranks
        self.method = choose_method(model, settings, ranks)
        self.loss_scale = LossScale(self.method.dtype, ranks.device)
        self._statistics = _Statistics(model)

        network: Any = model if self.method.why_not_fused else fuse(model)
        self._parallel = None
        avoids_ddp = may_skip_parameters and settings.cuda_graph == "auto"
        if ranks.count > 1 and self.method.overlaps and not avoids_ddp:
            network = self._parallel = collectives.wrap_in_ddp(network, ranks)
        else:
            collectives.broadcast_weights(model, ranks)
        self.average = WeightAverage(model) if settings.ema_decay and not settings.eval_only else None
        if settings.compile:
            network = torch.compile(network, dynamic=False)
        # DDP averages the ranks' gradients where the one all-reduce adds them. Both must end as the batch's mean.
        weight = (ranks.count if self._parallel else 1) / global_batch_size
        self._accumulator = Accumulator(network, criterion, self.method.dtype, self.loss_scale.value, weight)
        self._graphs = None if self.method.why_no_graph else Graphs(self._accumulator)
        self._agreed_shape: torch.Size | None = None

    def __call__(self, micro_batches: Iterable[Sequence[Tensor]], count: int, average_share: float = 0) -> Tensor:
        """Learn from this rank's `count` pairs of images and labels, and return the mean loss over all ranks.

        If the loss or the gradient is not finite, the model stays as it was. The result is then NaN, unless it was
        only the gradient that overflowed and the loss scale has room to back off, which is no failure.

        The average of the weights moves `average_share` of the way to the new ones, unless the step is skipped.
        """
        self._statistics.save()
        self._accumulator.sums.zero_()
        for index, (images, labels) in enumerate(micro_batches):
            with self._parallel.no_sync() if self._parallel and index < count - 1 else nullcontext():
                (self._graphs or self._accumulator)(images, labels)
        if self._graphs and images.shape[1:] != self._agreed_shape:
            self._agreed_shape = images.shape[1:]
            self._agree_on_graphs(self._graphs)
        return self._update(self._reduce(), average_share)

    def begin_epoch(self) -> None:
        """All ranks call this together. Any of them may have released its graphs since, and so has to capture again."""
        self._agreed_shape = None

    def release_memory(self) -> bool:
        """Free the CUDA graphs until the next step, and say whether there were any."""
        return self._graphs is not None and self._graphs.release()

    def _agree_on_graphs(self, graphs: Graphs) -> None:
        """In the first step of an epoch or of a resolution. All ranks know which that is, and it has met every shape.

        A rank whose capture failed has finished its micro-batches without a graph, and the gradients are reduced in
        the same way either way, so no rank is ever left alone in a collective.
        """
        if problem := collectives.first_problem(graphs.problem, self._ranks):
            graphs.release()
            self._graphs = None
            failure = f"The step could not be captured as a CUDA graph ({problem})"
            if self._settings.cuda_graph != "auto":
                raise ConfigError(f"{failure}. Pass --training.cuda_graph=0.")
            warn(f"{failure}, so training goes on more slowly without one. training.cuda_graph=0 would not try.")

    def _reduce(self) -> Tensor:
        """Complete the gradients on every rank, and return the loss."""
        loss = self._accumulator.loss
        collectives.all_reduce_sum(loss if self._parallel else self._accumulator.sums, self._ranks)
        return loss[0] / self._ranks.count if self._parallel else loss[0]

    def _update(self, loss: Tensor, average_share: float) -> Tensor:
        scale, clip, norm = self.loss_scale.value, self._settings.clip_grad_norm, self._accumulator.gradient_norm()
        is_good = loss.isfinite() & norm.isfinite()
        reported = torch.where(is_good | (loss.isfinite() & (scale > 1)), loss, torch.nan)
        # Unscaling and clipping are one division, inside the optimiser's kernel.
        self._optimizer.grad_scale = scale * (norm / clip).clamp(min=1) if clip else scale
        self._optimizer.found_inf = (~is_good).float()
        self._optimizer.step()
        self._statistics.restore_unless(is_good)
        if self.average and average_share:
            self.average.update(is_good * average_share)
        self.loss_scale.update(self._optimizer.found_inf)
        return reported


class _Statistics:
    """The buffers of a model's batch norms, saved and put back in a few launches however many they are."""

    def __init__(self, model: nn.Module) -> None:
        self._by_type: dict[torch.dtype, list[Tensor]] = {}
        for norm in model.modules():
            if hasattr(norm, "running_mean"):  # Batch norm of any class, and instance norm.
                for buffer in filter(Tensor.is_contiguous, norm.buffers(recurse=False)):
                    self._by_type.setdefault(buffer.dtype, []).append(buffer.view(-1))

    def save(self) -> None:
        self._saved = [torch.cat(buffers) for buffers in self._by_type.values()]

    def restore_unless(self, is_good: Tensor) -> None:
        for buffers, saved in zip(self._by_type.values(), self._saved, strict=True):
            chosen = torch.where(is_good, torch.cat(buffers), saved)
            torch._foreach_copy_(buffers, chosen.split([len(buffer) for buffer in buffers]))
