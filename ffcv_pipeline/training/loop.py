"""The training loop. Every rank runs it, and every branch in it depends only on what all ranks know."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import NoReturn

from torch import nn

from .._utils.progress import Progress
from ..errors import Error
from . import advice
from .config import Config, schedules
from .distributed.ranks import join_ranks
from .distributed.stopping import Stopped, StopRequest
from .evaluate.validation import Scores, validate
from .messages import say
from .run.checkpoints import existing_checkpoints
from .run.folder import BEST_WEIGHTS, FINAL_WEIGHTS, Run
from .run.log import Line, make_line
from .run.state import EpochTotals
from .session import Session
from .step.reports import Reports, StepReport

_MAX_NON_FINITE_STEPS = 10
_STEPS_BETWEEN_DATA_WAIT_CHECKS = 200


def train(config: Config, model: nn.Module | None = None, on_epoch: Callable[[Line], object] | None = None) -> Run:
    """Run, or continue, the run that `config` describes. After a signal it saves, and raises `Stopped`."""
    with join_ranks() as ranks:
        try:
            with ExitStack() as cleanup:
                session = Session(config, ranks, cleanup, model, on_epoch)
                _run(session, cleanup.enter_context(StopRequest()))
        except Stopped:
            ranks.gather(0)  # A launcher ends the other ranks when one exits, so none does until rank 0 has saved.
            raise
        if model is not None:
            session.learner.finalize()
        # Waiting for rank 0's log is also waiting for its files.
        return Run(session.folder, ranks.broadcast(session.state.log))


def _run(session: Session, stop: StopRequest) -> None:
    config, state = session.config, session.state
    try:
        validates_first = config.has_starting_weights or config.training.eval_only
        if validates_first and config.validation_dataset and not (state.log or session.steps_done):
            _validate_start(session, stop)
        while not _finished(session):
            train_epoch(session, stop)
            _end_epoch(session, stop)
    except Stopped as stopped:
        session.save_checkpoint()
        session.learner.release_graphs()
        say(
            f"Stopped by {stopped} at epoch {state.epoch}, step {state.step}. To continue, run the same command with "
            f"--logging.run_name={config.logging.run_name or session.folder.name}"
        )
        raise
    # They must go before the process group does. After a failure neither is ended, as that could wait for a lost rank.
    session.learner.release_graphs()
    if not config.training.eval_only:
        if not session.learner.is_finite():
            _raise_diverged(session, session.steps_per_epoch)
        session.save_weights(FINAL_WEIGHTS)
        if state.epoch < config.training.epochs:
            say(f"Stopping early: top-1 has not risen in {state.record.since_gain} validations.")
        best = f" with a best top-1 of {state.record.best:.2%}" if state.record.best >= 0 else ""
        ending = f"Finished{best}"
        if evidence := advice.why_at_chance(config, session.datasets, state):
            advice.explain_chance(config, session.steps_done, session.has_new_head)
            ending = f"Ended at chance: {evidence}"
        say(f"{ending}. Weights: {session.folder / FINAL_WEIGHTS}")


def _finished(session: Session) -> bool:
    training, state = session.config.training, session.state
    return training.eval_only or state.epoch == training.epochs or 0 < training.patience <= state.record.since_gain


def train_epoch(session: Session, stop: StopRequest) -> None:
    """Do the steps that remain of the current epoch. Whenever it returns, saves or stops, every step has been read."""
    config, state, loader, steps = session.config, session.state, session.train_loader, session.steps_per_epoch
    loader.resolution = schedules.resolution(config, state.epoch)
    loader.set_epoch(state.epoch)
    batches, count, every = iter(loader), loader.micro_batches, config.training.checkpoint_every
    session.learner.begin_epoch(state.epoch)
    reports = Reports(session.ranks)
    with Progress(f"epoch {state.epoch}", steps, done=state.step, enabled=session.ranks.is_main) as bar:
        while state.step < steps:
            state.rate = schedules.learning_rate(config, state.epoch + state.step / steps, state.record.drops)
            is_first = session.steps_done == session.first_step  # The loader's kernels may be compiling.
            micro_batches = reports.take(batches, count, is_timed=not is_first)
            loss = session.learner.step(micro_batches, count, state.rate, session.steps_done)
            state.step += 1
            signal_number = _add_reports(session, reports.add(state.step, state.rate, loss, stop.signal_number), bar)

            saves = every and session.steps_done % every == 0 and state.step < steps
            if signal_number or saves or state.step == steps:
                pending, wait_seconds = reports.flush()
                signal_number = _add_reports(session, pending, bar) or signal_number
                state.tally.wait_seconds += wait_seconds
            if signal_number:
                raise Stopped(signal_number)
            if state.step == steps or (state.step % _STEPS_BETWEEN_DATA_WAIT_CHECKS == 0 and state.tally.seconds):
                advice.review_data_wait(config, state)
            if saves:
                session.save_checkpoint()
                reports.restart_clock()


def _add_reports(session: Session, reports: list[StepReport], bar: Progress) -> int:
    """Add the steps' reports to the epoch's totals. Returns the number of a signal that any rank received, or 0."""
    state, tally = session.state, session.state.tally
    for report in reports:
        state.bad_steps = 0 if math.isfinite(report.loss) else state.bad_steps + 1
        tally.add(report.loss, session.global_batch_size, report.seconds, report.wait_seconds)
        bar.advance(note=f"loss {tally.mean_loss:.3f}  lr {report.rate:.3g}  {tally.describe_speed()}")
        if session.log:
            session.log.add_step(state.epoch * session.steps_per_epoch + report.step, report.loss, report.rate)
        if state.bad_steps == _MAX_NON_FINITE_STEPS:
            _raise_diverged(session, report.step)
    return max((report.signal_number for report in reports), default=0)


def _end_epoch(session: Session, stop: StopRequest) -> None:
    config, state, tally = session.config, session.state, session.state.tally
    if not tally.finite_steps:
        _raise_diverged(session, state.step)
    measures = {
        "current_lr": state.rate,
        "train_loss": tally.mean_loss,
        "resolution": schedules.resolution(config, state.epoch),
        "images_per_second": tally.images_per_second,
        "data_wait": tally.data_wait,
    }
    if config.validates_after(state.epoch):
        session.save_checkpoint()  # Whatever ends the process during validation, the epoch is not lost.
        measures |= _validate(session, stop)
    state.epoch, state.step, state.tally = state.epoch + 1, 0, EpochTotals()
    _record(session, state.epoch - 1, measures)


def _validate_start(session: Session, stop: StopRequest) -> None:
    measures = _validate(session, stop)
    _record(session, -1, measures)
    if session.has_trained_head:
        advice.review_start(measures["top_1"], session.datasets.num_classes)


def _validate(session: Session, stop: StopRequest) -> dict[str, float]:
    config, state = session.config, session.state
    with session.learner.averaged():
        scores = _score(session, stop)
    measures = scores._asdict()
    if session.learner.average:
        measures["top_1_without_ema"] = _score(session, stop).top_1 if session.steps_done else scores.top_1
    if not math.isfinite(scores.val_loss) and session.steps_done and session.has_diverged():
        _raise_diverged(session, state.step)
    advice.review_accuracy(config, state, scores.top_1)
    if state.record.observe(scores.top_1, config.lr.plateau_patience):
        session.save_weights(BEST_WEIGHTS)
    return measures


def _score(session: Session, stop: StopRequest) -> Scores:
    assert session.val_loader is not None
    flip, outputs = session.config.validation.lr_tta, session.datasets.outputs
    return validate(session.learner, session.val_loader, session.ranks, stop, flip=flip, outputs=outputs)


def _record(session: Session, epoch: int, measures: dict[str, float]) -> None:
    """The checkpoint comes first, so that whatever is in the log survives a kill."""
    line = make_line(epoch, session.steps_done, session.seconds, measures)
    session.state.log.append(line)
    session.save_checkpoint()
    if session.log:
        session.log.add_line(line)
    if session.on_epoch and session.ranks.is_main:
        session.on_epoch(dict(line))


def _raise_diverged(session: Session, step: int) -> NoReturn:
    state, kept = session.state, existing_checkpoints(session.folder)
    what = f"The loss has not been finite for {state.bad_steps} steps" if state.bad_steps else "The weights overflowed"
    raise Error(
        f"{what}, at step {step} of epoch {state.epoch}. "
        + (f"The last good checkpoint is kept: {kept[0]}. " if kept else "No checkpoint had been written yet. ")
        + "Start a new run with a lower lr.lr, a longer warm-up, training.clip_grad_norm or "
        "training.precision=bfloat16" + (", and that file as model.weights." if kept else ".")
    )
