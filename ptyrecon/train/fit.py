"""The one assembly of model and Trainer. Runs, trials and the halves for the resolution all come here."""

import time
from dataclasses import dataclass

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.data.scan import Scan
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.model import Model
from ptyrecon.model.problem import Problem
from ptyrecon.train.checkpoint import Checkpointer
from ptyrecon.train.coarse_start import start_coarsely_
from ptyrecon.train.guard import Diverged
from ptyrecon.train.initial import initial_model
from ptyrecon.train.observer import NullObserver, Observer
from ptyrecon.train.progress import Progress
from ptyrecon.train.spec import FitSpec
from ptyrecon.train.trainer import Trainer


@dataclass(frozen=True)
class Fit:
    spec: FitSpec
    trainer: Trainer
    cut_short_by: Stopped | Diverged | None  # the same on all ranks

    @property
    def problem(self) -> Problem:
        return self.trainer.problem

    def result(self) -> Reconstruction:
        """On all ranks together. Only rank 0 gets the object."""
        return self.trainer.result()


def fit(
    spec: FitSpec,
    scan: Scan,
    ranks: Ranks,
    *,
    stop: StopRequest,
    model: Model | None = None,
    progress: Progress | None = None,
    checkpointer: Checkpointer | None = None,
    observer: Observer | None = None,
) -> Fit:
    """Run the design's stages on all ranks together. `scan` holds this rank's frames.

    `model` is where to start, if not from scratch. `progress` says how far the run had come.
    Bad input is refused before the observer begins. Saving the last state is left to the caller.
    """
    progress = progress or Progress()
    observer = observer or NullObserver()
    started_s = time.perf_counter()
    stopped = None
    if model is None:
        model = initial_model(spec, scan, ranks)
        try:
            if not progress.has_begun:
                progress.coarse_epochs = start_coarsely_(model, spec, ranks, stop)
        except Stopped as cause:
            stopped = cause
    model.began_coarse = progress.coarse_epochs > 0 or progress.began_live
    problem = Problem(model, ranks)
    progress.train_s += time.perf_counter() - started_s
    trainer = Trainer(
        problem,
        progress=progress,
        stop=stop,
        observer=observer,
        checkpointer=checkpointer,
        scratch=spec.scratch,
    )
    observer.begin(problem, progress)
    if stopped:
        return Fit(spec, trainer, cut_short_by=stopped)
    try:
        trainer.train()
    except (Stopped, Diverged) as cause:
        return Fit(spec, trainer, cut_short_by=cause)
    return Fit(spec, trainer, cut_short_by=None)
