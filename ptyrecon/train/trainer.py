"""The loop over stages, epochs and steps. It is the same for every engine and any number of ranks."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ptyrecon.cluster.ranks import Vote
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.engines.base import Epoch
from ptyrecon.engines.priors.hidden_beam import settle_unseen_constant_
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import GPU_FALLBACK, RunWarning, WriteError
from ptyrecon.model.problem import Problem
from ptyrecon.train.checkpoint import Checkpointer
from ptyrecon.train.convergence import epochs_to_skip, epochs_to_skip_after_live
from ptyrecon.train.evaluation import validate
from ptyrecon.train.observer import Glimpse, Observer
from ptyrecon.train.outcome import reconstruction_of
from ptyrecon.train.progress import Progress
from ptyrecon.train.state import StageState

# Reading the votes makes the host wait for a GPU, so there it is done only now and then.
GPU_STEPS_PER_POLL = 16


class Trainer:
    def __init__(
        self,
        problem: Problem,
        *,
        progress: Progress,
        stop: StopRequest,
        observer: Observer,
        checkpointer: Checkpointer | None,
        scratch: Path | None = None,
    ) -> None:
        self.problem = problem
        self.progress = progress
        self.ranks = problem.ranks
        self.stages = problem.experiment.design.train_conf.stages
        self._stop = stop
        self._scratch = scratch
        self._observer = observer
        self._checkpointer = checkpointer
        self._steps_per_poll = 1 if problem.device.type == "cpu" else GPU_STEPS_PER_POLL
        self._only_votes = self.ranks.buffer({}, torch.float32)
        self._sent_bytes = 0.0  # in the steps of this job
        self._steps_taken = 0
        problem.poll = self._stop_if_asked
        self._begin_stage()
        if checkpointer and progress.has_begun:
            checkpointer.load(self.state)

    def train_step(self, rows: Tensor, epoch: Epoch) -> Tensor:
        """One batch, of which this rank has `rows`. Returns the tally of the whole batch."""
        engine = self.state.engine
        sums = engine.compute_gradients(rows, epoch)  # on this rank's frames, into one flat, real buffer
        self.ranks.all_reduce(sums)  # with the votes riding along
        engine.update(epoch)  # the same on every rank; a split object's gradients first go to their owners
        return sums["tally"]

    def result(self) -> Reconstruction:
        """On all ranks together. Only rank 0 gets the object."""
        return reconstruction_of(self.problem.model, self.ranks.is_first, self._scratch)

    def _glimpse(self) -> Glimpse:
        started_s = time.perf_counter()
        try:
            result = self.result()
        except WriteError:  # a picture is not worth the run
            result = None
        return Glimpse(result, time.perf_counter() - started_s)

    def train(self) -> None:
        """Run what is left of the stages. May raise Stopped or Diverged on all ranks."""
        progress = self.progress
        while True:
            while self._next_epoch().in_stage < self.stages[progress.stage].epochs:
                self._train_epoch()
                self._close_epoch()
            self.state.engine.finish_stage()
            if "object" in self.stages[progress.stage].refine:
                settle_unseen_constant_(self.problem.model)
            self.state.guard.keep()
            if progress.stage + 1 == len(self.stages):
                return
            progress.begin_next_stage()
            del self.state  # first, as it may hold the exit waves
            self._begin_stage()

    def save(self) -> bool:
        """Returns False, on all ranks, if the checkpoint could not be written."""
        return self._checkpointer is None or self._checkpointer.save(self.state, self.progress)

    def _save_in_passing(self) -> None:
        if self.save() or any(warning.code == "not_checkpointed" for warning in self.progress.warnings):
            return
        message = (
            "A checkpoint could not be written. The run goes on, and keeps trying; make room on the disk."
        )
        self._warn(RunWarning("not_checkpointed", message))

    def _begin_stage(self) -> None:
        with self._timed():
            self.state = StageState(self.stages[self.progress.stage], self.problem)

    def _next_epoch(self) -> Epoch:
        progress = self.progress
        skipped = progress.skipped_of(self.stages[progress.stage])
        return Epoch(
            progress.epochs_done + skipped, progress.epoch_in_stage + skipped, self.state.guard.step_scale
        )

    def _train_epoch(self) -> None:
        progress = self.progress
        epoch = self._next_epoch()
        with self._timed():
            schedule = self.state.engine.schedule(epoch)
            if progress.step == 0:
                self.state.tally.zero_()
                self.state.engine.begin_epoch(epoch)
            self.state.engine.begin_steps()
        steps = len(schedule) + 1  # the last is the engine's work on the whole scan
        while progress.step < steps:
            with self._timed():
                for _ in range(min(self._steps_to_poll(), steps - progress.step)):
                    self._advance(schedule, epoch)
                votes = self.ranks.take_votes()
            self._observer.step_done(progress, steps)
            if Vote.STOP in votes:
                raise Stopped
            if Vote.SAVE in votes:
                self._save_in_passing()
            if Vote.SHOW in votes:
                self._observer.preview(self._glimpse())

    def _steps_to_poll(self) -> int:
        """Votes are read only after an update of the object, when no gradient is left to save."""
        step = self.progress.step
        return self._steps_per_poll + -(step + self._steps_per_poll) % self.state.engine.steps_per_update

    def _advance(self, schedule: Sequence[Tensor], epoch: Epoch) -> None:
        engine = self.state.engine
        step = self.progress.step
        sent_bytes = self.ranks.sent_bytes
        self._cast_votes()
        if step < len(schedule):
            updates_object = (step + 1) % engine.steps_per_update == 0 or step + 1 == len(schedule)
            epoch = replace(epoch, share_done=(step + 0.5) / len(schedule), updates_object=updates_object)
            tally = self.train_step(schedule[step], epoch)
        else:
            tally = engine.finish_epoch(epoch)
        if step < max(1, len(schedule)):  # an engine with no batches takes one step an epoch
            self._sent_bytes += self.ranks.sent_bytes - sent_bytes
            self._steps_taken += 1
        self.state.tally.add_(tally)
        self.progress.step += 1

    def _note_traffic(self) -> None:
        own = torch.tensor(self._sent_bytes / max(1, self._steps_taken), device=self.problem.device)
        self.progress.sent_bytes_per_step = round(float(self.ranks.from_each(own).max()))

    def _close_epoch(self) -> None:
        """Enter the epoch in the history, or take it back if it blew up."""
        progress = self.progress
        engine = self.state.engine
        guard = self.state.guard
        tally = dict(zip(engine.tally_names, self.state.tally.tolist(), strict=True))
        validation = validate(self.problem)  # first, because a stop may cut it short
        progress.step = 0
        with self._timed():
            is_good = guard.accepts_epoch(tally["loss"])
        self._take_warnings()
        if not is_good:
            engine.drop_momentum()
            number = progress.epochs_done + 1
            message = f"Epoch {number} blew up; repeating it at {guard.step_scale:.2g} of the step."
            self._warn(RunWarning("step_shortened", message))
            return
        if validation:
            engine.note_val_loss(validation["val_loss"])
            guard.keep()
        progress.history.append(self._history_entry(tally) | validation | {"train_s": progress.train_s})
        progress.epoch_in_stage += 1
        self._skip_if_converged()
        self._note_traffic()
        is_wanted = self.ranks.those_where(self._observer.wants_epochs_result())
        self._observer.epoch_done(progress, engine.step_report(), self._glimpse() if is_wanted else Glimpse())

    def _skip_if_converged(self) -> None:
        progress = self.progress
        stage = self.stages[progress.stage]
        # A correction can go on improving the image long after the loss has stalled.
        has_corrections = self.problem.model.unknowns(stage.refine).keys() - {"object", "probe"}
        if progress.skipped_epochs or has_corrections:
            return
        losses = [entry["loss"] for entry in progress.history[-progress.epoch_in_stage :]]
        if progress.finishes_live_fit:
            progress.skipped_epochs = epochs_to_skip_after_live(stage, losses)
        else:
            progress.skipped_epochs = epochs_to_skip(stage, losses, self.problem.partition.steps_per_epoch)

    def _history_entry(self, tally: dict[str, float]) -> dict[str, Any]:
        counts = tally["counts"] or 1
        training = self.problem.partition.training
        good_px_per_frame = self.problem.scan.good_px(training) / len(training)
        return {
            "epoch": self.progress.epochs_done + 1,
            "engine": self.stages[self.progress.stage].engine,
            "frames": round(tally["frames"]),
            "loss": tally["loss"] / (tally["frames"] * good_px_per_frame),
            "misfit": tally["amplitude_error"] / counts,
            **{name: tally[name] / counts for name in self.state.engine.extra_errors},
        }

    def _take_warnings(self) -> None:
        """A GPU's fallback may be one rank's alone, though it slows them all."""
        warnings = self.problem.warnings
        if self.problem.device.type == "cuda" and self.ranks.world_size > 1:
            own = next((each.message for each in warnings if each.code == GPU_FALLBACK), None)
            message = self.ranks.first_text(own)
            if message and not own:
                warnings.append(RunWarning(GPU_FALLBACK, message))
        while warnings:
            self._warn(warnings.pop(0))

    def _warn(self, warning: RunWarning) -> None:
        self.progress.warnings.append(warning)
        self._observer.warn(warning)

    def _cast_votes(self) -> None:
        if self._stop:
            self.ranks.vote(Vote.STOP)
        if self.ranks.is_first and self._checkpointer and self._checkpointer.is_due():
            self.ranks.vote(Vote.SAVE)
        if self._observer.wants_preview():
            self.ranks.vote(Vote.SHOW)

    def _stop_if_asked(self) -> None:
        if self._stop:
            self.ranks.vote(Vote.STOP)
        self.ranks.all_reduce(self._only_votes)
        if self.ranks.take_votes([Vote.STOP]):
            raise Stopped

    @contextmanager
    def _timed(self) -> Iterator[None]:
        """Count the work inside as training."""
        self.ranks.exchange_clock.take_s()
        start_s = time.perf_counter()
        try:
            yield
            if self.problem.device.type == "cuda":  # not after an error, which a failed wait would hide
                torch.cuda.synchronize()
        finally:
            self.progress.comm_s += self.ranks.exchange_clock.take_s()
            self.progress.train_s += time.perf_counter() - start_s
