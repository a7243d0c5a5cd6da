"""A run's model, optimiser, loaders and state, built from the config or from the last checkpoint."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import cached_property

import torch
from torch import nn

from ..errors import ConfigError
from ..presets import ImageNetLoader
from . import advice
from .config import Config, is_torchvision
from .data import build_train_loader, build_val_loader
from .datasets import inspect_datasets, with_classes_of_weights
from .distributed.ranks import Ranks
from .messages import say
from .model.architectures import build_model
from .model.card import write_card
from .model.checks import check_model, initialize_lazy_layers
from .model.layers import add_blurpool, has_blurpool, portable_weights
from .model.weights import starting_model
from .overlap import check_overlap
from .run import folder
from .run.checkpoints import Checkpoint, check_same_run, existing_checkpoints, load_checkpoint, save_checkpoint
from .run.log import Line, Log
from .run.state import RunState
from .step.learner import Head, Learner


class Session:
    """Every rank has one, and rank 0's alone touches the run folder. `cleanup` closes what it opens."""

    def __init__(
        self,
        config: Config,
        ranks: Ranks,
        cleanup: ExitStack,
        model: nn.Module | None = None,
        on_epoch: Callable[[Line], object] | None = None,
    ) -> None:
        self.config, self.ranks, self.on_epoch = config, ranks, on_epoch
        self.datasets = inspect_datasets(config)
        self.folder = ranks.broadcast(folder.choose_folder(config))
        # A new folder is made last, so that a run that is refused leaves nothing behind.
        exists = ranks.is_main and self.folder.exists()
        if exists:
            cleanup.enter_context(folder.locked(self.folder))
        checkpoint = ranks.broadcast(self._find_checkpoint() if exists else None)
        if not checkpoint and len(self.datasets.splits) == 2 and not config.data.allow_overlap:
            check_overlap(*(split.reader for split in self.datasets.splits.values()))
        if checkpoint:  # The starting weights may be gone by now.
            self.datasets = replace(self.datasets, **checkpoint.get("head", {}).get("classes", {}))
        elif not config.training.eval_only:
            self.datasets = with_classes_of_weights(self.datasets, config)
        advice.review_weights(config, self.datasets)
        # A run may go on without its validation file, but no other may take that one's place.
        self._fingerprints = (checkpoint["fingerprints"] if checkpoint else {}) | self.datasets.fingerprints

        self.global_batch_size = self._choose_global_batch_size(checkpoint)
        self.steps_per_epoch = self.datasets.steps_per_epoch(self.global_batch_size, config)
        model = self._make_model(checkpoint, model)
        head = Head(self.has_new_head, self.datasets.outputs)
        self.learner = Learner(model, config, ranks, self.global_batch_size, head)
        self.val_loader = None
        if config.validation_dataset:
            self.val_loader = build_val_loader(config, self.datasets, ranks, self.learner.dtype)
        self.state = RunState.from_dict(checkpoint["state"]) if checkpoint else RunState()
        if checkpoint:
            self.learner.load_state_dict(checkpoint)
            self.train_loader.load_state_dict(checkpoint["loader"])
        self.first_step = self.steps_done
        self._saved_step = self.steps_done if checkpoint else None
        self._began = time.monotonic() - self.state.seconds

        self.log: Log | None = None
        if ranks.is_main:
            if not exists:
                cleanup.enter_context(folder.locked(self.folder))
            advice.review_average(config, self.steps_per_epoch)
            self._describe(resumed=checkpoint is not None)
            self.log = Log(self.folder, self.state.log, self.steps_done)
            cleanup.callback(self.log.close)

    @cached_property
    def train_loader(self) -> ImageNetLoader:
        return build_train_loader(self.config, self.datasets, self.ranks, self.learner.dtype, self.global_batch_size)

    @property
    def steps_done(self) -> int:
        return self.state.epoch * self.steps_per_epoch + self.state.step

    @property
    def seconds(self) -> float:
        """Spent on the run, not counting the time between attempts."""
        return time.monotonic() - self._began

    def has_diverged(self) -> bool:
        """Whether the weights or the latest loss are not finite."""
        return self.state.bad_steps > 0 or not self.learner.is_finite()

    def save_checkpoint(self) -> None:
        """Weights that have diverged never replace a good checkpoint."""
        if not self.ranks.is_main or self.config.training.eval_only or self.has_diverged():
            return
        self.state.seconds = self.seconds
        run = {
            "config": self.config.flat(),
            "fingerprints": self._fingerprints,
            "global_batch_size": self.global_batch_size,
            "head": {
                "is_new": self.has_new_head,
                "classes": {"outputs": self.datasets.outputs, "class_names": self.datasets.class_names},
            },
            "loader": self.train_loader.state_dict(),
            "state": asdict(self.state),
        }
        # The checkpoint that is kept in reserve should be from an earlier step.
        save_checkpoint(self.folder, run | self.learner.state_dict(), keep_old=self._saved_step != self.steps_done)
        self._saved_step = self.steps_done

    def save_weights(self, name: str) -> None:
        if self.ranks.is_main and not self.config.training.eval_only:
            with self.learner.averaged():
                folder.write_tensors(self.folder / name, portable_weights(self.learner.model))

    def _find_checkpoint(self) -> Checkpoint | None:
        if self.config.training.eval_only and existing_checkpoints(self.folder):
            raise ConfigError(
                f"training.eval_only would overwrite the log of the run in {self.folder}. Change logging.run_name."
            )
        if checkpoint := load_checkpoint(self.folder):
            check_same_run(checkpoint, self.config, self.datasets.fingerprints, self.folder)
        return checkpoint

    def _choose_global_batch_size(self, checkpoint: Checkpoint | None) -> int:
        for_new_run = self.datasets.global_batch_size(self.config, self.ranks.count)
        size = checkpoint["global_batch_size"] if checkpoint else for_new_run
        if size < self.ranks.count:
            raise ConfigError(f"training.global_batch_size is {size}, too few images for {self.ranks.count} ranks.")
        return size

    def _make_model(self, checkpoint: Checkpoint | None, given: nn.Module | None) -> nn.Module:
        config, num_classes = self.config, self.datasets.num_classes
        torch.manual_seed(config.training.seed)
        if not checkpoint:
            model, self.has_trained_head = starting_model(config, num_classes, given)
            check_model(model, config, num_classes)
            is_kept = self.has_trained_head and not advice.has_other_classes(config, self.datasets)
            self.has_new_head = config.has_starting_weights and not is_kept
            return model
        self.has_trained_head, self.has_new_head = False, checkpoint.get("head", {}).get("is_new", False)
        model = given if given is not None else build_model(config.model.arch, num_classes, config.model.arguments)
        initialize_lazy_layers(model, config)
        if has_blurpool(checkpoint["model"]):
            add_blurpool(model)
        if not is_torchvision(config.model.arch):  # Its code may have changed.
            check_model(model, config, num_classes)
        try:
            model.load_state_dict(checkpoint["model"])
        except RuntimeError as error:
            difference = str(error).splitlines()[-1].strip()
            raise ConfigError(
                f"{config.model.arch} is not the model that it was in {self.folder}: {difference} "
                "Put that back to continue the run, or choose another logging.run_name."
            ) from error
        return model

    def _describe(self, *, resumed: bool) -> None:
        config, ranks = self.config, self.ranks
        folder.write_json(self.folder / folder.PARAMS, config.flat())
        write_card(self.folder, config, self.datasets.num_classes, self.datasets.class_names)
        say(f"Run folder: {self.folder}")
        where = f"{ranks.count} {'GPU' if ranks.device.type == 'cuda' else 'CPU'} rank{'s' * (ranks.count > 1)}"
        precision = str(self.learner.dtype).removeprefix("torch.")
        say(f"{config.model.arch} with {self.datasets.num_classes} classes, on {where}, in {precision}")
        if not config.training.eval_only:
            say(
                f"epochs: {config.training.epochs}, steps an epoch: {self.steps_per_epoch:,}, images a step: "
                f"{self.global_batch_size:,}, micro-batches a rank: {self.train_loader.micro_batches}"
            )
            if self.has_new_head and config.lr.new_head_ratio != 1:
                say(f"The new head learns at {config.lr.new_head_ratio:g} times the rate that is shown.")
            say(self.learner.method.describe())
        if self.val_loader is None:
            say("data.val_dataset is not set, so nothing is validated.")
        elif config.data.val_fraction and not config.training.eval_only:
            say(f"Training on {self.datasets.train_samples:,} images, and holding out {self.datasets.val_samples:,}.")
        if resumed:
            say(f"Resuming at epoch {self.state.epoch}, step {self.state.step}")
