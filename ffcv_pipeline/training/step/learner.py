"""A model with its optimiser, as a config describes them: its step, inference, and its part of a checkpoint."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import ConfigError, DatasetError
from ..config import Config, is_torchvision
from ..distributed.ranks import Ranks
from ..messages import first_line
from ..model.architectures import find_heads
from ..model.checks import NO_GRADIENT
from ..model.layers import BATCH_NORMS, logits_in, portable_weights
from .gradients import build_criterion, mixed_precision
from .graphs import is_out_of_gpu_memory
from .methods import precision
from .optimizers import build_optimizer, load_optimizer
from .training_step import TrainingStep

T = TypeVar("T")


class Predictor:
    """A model on its rank's device, in the layout and precision in which it is validated."""

    def __init__(self, model: nn.Module, config: Config, ranks: Ranks) -> None:
        self._settings, self._ranks = config.training, ranks
        self._layout = torch.channels_last if config.training.channels_last else torch.contiguous_format
        self.model = model.to(ranks.device)
        for tensor in (*model.parameters(), *model.buffers()):  # Module.to would fail on any tensor of rank 5.
            if tensor.ndim == 4:
                tensor.data = tensor.data.to(memory_format=self._layout)
        self.dtype = precision(config.training, ranks.device)

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        """Logits from torch's own layers, without any exchange with other ranks."""
        self.model.eval()
        with mixed_precision(self._ranks.device, self.dtype):
            return logits_in(self.model(self._in_memory_format(images))).float()

    def run_validation(self, work: Callable[[], T]) -> T:
        """If `work` runs out of GPU memory while CUDA graphs hold some, release them and do it again from its start."""
        with _translate_errors("validation"):
            try:
                return work()
            except Exception as error:
                if not (is_out_of_gpu_memory(error) and self.release_graphs()):
                    raise
            return work()  # Outside the handler, whose traceback keeps the first attempt's tensors.

    def release_graphs(self) -> bool:
        """Free their memory until the next step, and say whether there were any."""
        return False

    def _in_memory_format(self, images: Tensor) -> Tensor:
        return images.contiguous(memory_format=self._layout)


class Head(NamedTuple):
    is_new: bool  # Whether it replaces that of the starting weights.
    outputs: tuple[int, ...]  # For each of the dataset's labels. Empty if those are the same numbers.


class Learner(Predictor):
    def __init__(self, model: nn.Module, config: Config, ranks: Ranks, global_batch_size: int, head: Head) -> None:
        head_ratio = config.lr.new_head_ratio if head.is_new else 1.0
        heads = find_heads(model, config) if config.lr.backbone_ratio != head_ratio or config.model.head else []
        super().__init__(model, config, ranks)
        self._optimizer = build_optimizer(model, config, heads, head_ratio)
        self._outputs = torch.tensor(head.outputs, device=ranks.device) if head.outputs else None
        self._step = TrainingStep(
            model,
            self._optimizer,
            build_criterion(self._settings),
            self._settings,
            ranks,
            global_batch_size,
            may_skip_parameters=not is_torchvision(config.model.arch),
        )
        self.method, self.average = self._step.method, self._step.average
        self._epoch = 0

    def step(self, batches: Iterable[Sequence[Tensor]], count: int, rate: float, number: int) -> Tensor:
        """Queue step `number` over this rank's `count` micro-batches, and return its loss as `TrainingStep` does.

        Labels are class numbers or probabilities.
        """
        self.model.train()
        if self._settings.freeze_bn:
            for module in self.model.modules():
                if isinstance(module, BATCH_NORMS):
                    module.eval()
        for group in self._optimizer.param_groups:  # The optimiser is outside the CUDA graph, so it sees this.
            group["lr"] = rate * group["ratio"]
        # Dropout is a function of the step, as the batches are, so a checkpoint needs no random state. A graph's
        # replay reads the generator's seed and offset afresh.
        seed = int(np.random.SeedSequence([self._settings.seed, number, self._ranks.rank]).generate_state(1)[0])
        (torch.cuda if self._ranks.device.type == "cuda" else torch.default_generator).manual_seed(seed)
        with _translate_errors("training"):
            laid_out = ((self._in_memory_format(images), self._renumbered(labels)) for images, labels in batches)
            return self._step(laid_out, count, self._average_share(number))

    def begin_epoch(self, epoch: int) -> None:
        self._epoch = epoch
        self._step.begin_epoch()

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Inside it, the model has the moving average of its weights, if the run keeps one."""
        with ExitStack() as stack:
            if average := self.average:
                self.run_validation(lambda: stack.enter_context(average.applied()))  # It makes a copy of the weights.
            yield

    def release_graphs(self) -> bool:
        return self._step.release_memory()

    def finalize(self) -> None:
        """Leave the model as the run's final weights have it, on every rank. Training cannot go on afterwards."""
        with self.averaged():
            final = copy.deepcopy(self.model.state_dict())
        self.model.load_state_dict(final)
        self._ranks.broadcast_buffers(self.model)
        self.model.zero_grad()
        self.model.eval()

    def is_finite(self) -> bool:
        """A step with a finite loss can still overflow the weights. A frozen one may be a mask with infinities."""
        return all(parameter.isfinite().all() for parameter in self.model.parameters() if parameter.requires_grad)

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": portable_weights(self.model),
            "optimizer": self._optimizer.state_dict(),
            "scaler": self._step.loss_scale.state_dict(),
            "average": self.average.state_dict() if self.average else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        load_optimizer(self._optimizer, state["optimizer"])
        self._step.loss_scale.load_state_dict(state["scaler"])
        if self.average:
            self.average.load_state_dict(state["average"])

    def _renumbered(self, labels: Tensor) -> Tensor:
        if self._outputs is None:
            return labels
        if labels.ndim == 1:
            return self._outputs[labels]
        return torch.zeros_like(labels).index_add_(1, self._outputs, labels[:, : len(self._outputs)])

    def _average_share(self, number: int) -> float:
        if self._epoch < self._settings.ema_start_epoch:
            return 1
        return 0 if (number + 1) % self._settings.ema_every else 1 - self._settings.ema_decay


@contextmanager
def _translate_errors(section: str) -> Iterator[None]:
    """Name the key behind the failures of a forward or backward pass that a setting can cure."""
    try:
        yield
    except DatasetError as error:  # Another image in a bad one's place would falsify validation.
        remedy = ", or pass --data.skip_bad=1" if section == "training" else ""
        error.args = (str(error).replace(", or give the Loader skip_bad=True", remedy),)
        raise
    except Exception as error:
        if is_out_of_gpu_memory(error):
            hint = " With training.global_batch_size set, a step keeps its size." if section == "training" else ""
            raise ConfigError(f"The GPU ran out of memory. Lower {section}.batch_size.{hint}") from error
        if "does not require grad and does not have a grad_fn" in str(error):
            raise ConfigError(NO_GRADIENT) from error
        if "more than 1 value per channel" in str(error):
            raise ConfigError(
                "A rank got a single image, too few for batch norm at this resolution. "
                "Raise training.batch_size or training.global_batch_size."
            ) from error
        if "view size is not compatible" in str(error):
            raise ConfigError(
                "The model calls .view() on a channels-last tensor. Use .reshape() there, or pass "
                "--training.channels_last=0."
            ) from error
        if "Expected to have finished reduction" in str(error):
            raise ConfigError(
                "Some parameters get no gradient, which DDP does not allow. Pass --training.cuda_graph=auto."
            ) from error
        if type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
            raise ConfigError(
                f"torch.compile failed ({first_line(error)}). It needs a C++ compiler; or pass --training.compile=0."
            ) from error
        raise
