"""The loop over stages, epochs and steps. It is the same for every engine and any number of ranks."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from ptyrecon.cluster.ranks import Vote
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.design.stages import Stage
from ptyrecon.engines import ENGINES
from ptyrecon.engines.base import Epoch
from ptyrecon.messages import RunWarning
from ptyrecon.model.problem import Problem
from ptyrecon.train.evaluation import evaluate
from ptyrecon.train.guard import Guard
from ptyrecon.train.progress import Progress

# Reading the votes makes the host wait for a GPU, so there it is done only now and then.
GPU_STEPS_PER_POLL = 16


class Observer(Protocol):
    def step_done(self, progress: Progress, steps_per_epoch: int) -> None: ...

    def epoch_done(self, progress: Progress, step_sizes: dict[str, float]) -> None:
        """May add to the newest entry of the history."""

    def warn(self, warning: RunWarning) -> None: ...


class NullObserver:
    """An observer that does nothing."""

    def step_done(self, progress: Progress, steps_per_epoch: int) -> None: ...

    def epoch_done(self, progress: Progress, step_sizes: dict[str, float]) -> None: ...

    def warn(self, warning: RunWarning) -> None: ...


class StageState(nn.Module):
    """All the tensors that the stage under way needs in order to go on exactly."""

    tally: Tensor  # the engine's, of the epoch so far

    def __init__(self, stage: Stage, problem: Problem) -> None:
        super().__init__()
        self.model = problem.model
        self.engine = ENGINES[stage.engine](stage, problem)
        self.guard = Guard(problem, [*self.model.parameters(), *self.engine.buffers(), *self.model.buffers()])
        self.register_buffer("tally", self.engine.empty_tally())

    def restore(self, saved: dict[str, Tensor]) -> None:
        """Take over a checkpoint's tensors. If the stage now has other unknowns, those start afresh."""
        own = self.state_dict()
        fitting = {
            name: saved[name] for name in own.keys() & saved.keys() if own[name].shape == saved[name].shape
        }
        if lacking := {f"model.{name}" for name, _ in self.model.named_parameters()} - fitting.keys():
            raise KeyError(min(lacking))
        self.load_state_dict(fitting, strict=False)
        if not len(fitting) == len(own) == len(saved):
            self.guard.keep()


class Trainer:
    def __init__(
        self,
        problem: Problem,
        stages: Sequence[Stage],
        progress: Progress,
        stop: StopRequest,
        save: Callable[["Trainer"], None],
        save_interval_s: float,
    ) -> None:
        self.problem, self.stages, self.progress, self.ranks = problem, stages, progress, problem.ranks
        self._stop, self._save, self._save_interval_s = stop, save, save_interval_s
        self._saved_at_s = time.monotonic()
        self._steps_per_poll = 1 if problem.device.type == "cpu" else GPU_STEPS_PER_POLL
        self._only_votes = self.ranks.buffer({}, torch.float32)
        problem.poll = self._stop_if_asked
        with self._timed():
            self.state = StageState(stages[progress.stage], problem)

    def train(self, observer: Observer) -> None:
        """Run what is left of the stages. May raise Stopped or Diverged on all ranks."""
        progress = self.progress
        while True:
            while progress.epoch_in_stage < self.stages[progress.stage].epochs:
                self._run_epoch(observer)
                self._close_epoch(observer)
            self.state.engine.finish_stage()
            self.state.guard.keep()
            if progress.stage + 1 == len(self.stages):
                return
            progress.stage, progress.epoch_in_stage = progress.stage + 1, 0
            del self.state  # first, as it may hold the exit waves
            with self._timed():
                self.state = StageState(self.stages[progress.stage], self.problem)

    def final_fit(self) -> dict[str, float]:
        misfit = evaluate(self.problem, self.problem.partition.fitted_lanes).misfit
        return {"misfit": misfit, **self._validate()}

    def save(self) -> None:
        self.problem.share_frame_unknowns()
        self._save(self)
        self._saved_at_s = time.monotonic()

    def _run_epoch(self, observer: Observer) -> None:
        progress, state, engine = self.progress, self.state, self.state.engine
        epoch = Epoch(progress.epochs_done, progress.epoch_in_stage, state.guard.step_scale)
        with self._timed():
            steps = [partial(engine.step, rows) for rows in engine.schedule(epoch)] + [
                partial(engine.finish_epoch)
            ]
            if progress.step == 0:
                state.tally.zero_()
                engine.begin_epoch(epoch)
        while progress.step < len(steps):
            with self._timed():
                for step in steps[progress.step : progress.step + self._steps_per_poll]:
                    self._cast_votes()
                    state.tally.add_(
                        step(
                            replace(epoch, share_done=min(1, (progress.step + 0.5) / max(1, len(steps) - 1)))
                        )
                    )
                    progress.step += 1
                votes = self.ranks.take_votes()
            observer.step_done(progress, len(steps))
            if Vote.STOP in votes:
                raise Stopped
            if Vote.SAVE in votes:
                self.save()

    def _close_epoch(self, observer: Observer) -> None:
        """Enter the epoch in the history, or take it back if it blew up."""
        progress, guard = self.progress, self.state.guard
        loss, amplitude_error, counts, frames, *errors = self.state.tally.tolist()
        validation = self._validate()  # first, because a stop may cut it short
        progress.step = 0
        with self._timed():
            is_good = guard.accepts_epoch(loss)
        warnings = self.state.engine.warnings
        if not is_good:
            self.state.engine.drop_momentum()
            scale = guard.step_scale
            message = f"Epoch {progress.epochs_done + 1} blew up; repeating it at {scale:.2g} of the step."
            warnings.append(RunWarning("step_shortened", message))
        for warning in warnings:
            progress.warnings.append(warning)
            observer.warn(warning)
        warnings.clear()
        if not is_good:
            return
        entry: dict[str, Any] = {
            "epoch": progress.epochs_done + 1,
            "engine": self.stages[progress.stage].engine,
        }
        entry["frames"] = round(frames)
        entry["loss"] = loss / (frames * int(self.problem.scan.good.sum()))
        entry["misfit"] = amplitude_error / (counts or 1)
        entry |= {
            key: error / (counts or 1)
            for key, error in zip(self.state.engine.extra_errors, errors, strict=True)
        }
        if validation:
            self.state.engine.note_val_loss(validation["val_loss"])
            guard.keep()
        progress.history.append(entry | validation | {"train_s": progress.train_s})
        progress.epoch_in_stage += 1
        observer.epoch_done(progress, self.state.engine.step_report())

    def _validate(self) -> dict[str, float]:
        if not (self.problem.partition.held_out_rounds() >= 0).any():
            return {}
        fit = evaluate(self.problem, self.problem.partition.held_out_rounds())
        return {"val_loss": fit.deviance_per_pixel, "val_misfit": fit.misfit}

    def _cast_votes(self) -> None:
        if self._stop:
            self.ranks.vote(Vote.STOP)
        if self.ranks.is_first and time.monotonic() - self._saved_at_s >= self._save_interval_s:
            self.ranks.vote(Vote.SAVE)

    def _stop_if_asked(self) -> None:
        if self._stop:
            self.ranks.vote(Vote.STOP)
        self.ranks.exchange(self._only_votes)
        if self.ranks.take_votes([Vote.STOP]):
            raise Stopped

    @contextmanager
    def _timed(self) -> Iterator[None]:
        """Count the work inside as training."""
        self.ranks.exchange_clock.take_s()
        start_s = time.perf_counter()
        try:
            yield
        finally:
            if self.problem.device.type == "cuda":
                torch.cuda.synchronize()
            self.progress.comm_s += self.ranks.exchange_clock.take_s()
            self.progress.train_s += time.perf_counter() - start_s
