"""What a live run has fitted while the scan goes on. It becomes the start of the fit to the whole scan.

Its methods run on all ranks together.
"""

import gc
import logging
import math
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.design.changes import with_stages
from ptyrecon.design.schema import AUTO_KEYS, DesignValues
from ptyrecon.design.stages import Stage, StepFactors
from ptyrecon.io.files import FailedWrites
from ptyrecon.io.result import Reconstruction
from ptyrecon.live.mosaic import Mosaic
from ptyrecon.live.patches import next_patch
from ptyrecon.model.model import Model
from ptyrecon.model.objects import OBJECT_KINDS
from ptyrecon.physics.canvas import canvas_around
from ptyrecon.plan.inputs import Inputs
from ptyrecon.run.preparation import Prepared, Standing, prepare_round
from ptyrecon.selection.history import Searched
from ptyrecon.selection.verdict import MIN_EPOCHS_FOR_TRIALS
from ptyrecon.train.fit import fit
from ptyrecon.train.initial import initial_model
from ptyrecon.train.progress import Progress

log = logging.getLogger(__name__)

FIRST_EPOCHS = int(os.environ.get("FE", 3))
PATCH_EPOCHS = int(os.environ.get("PE", 2))
MIN_BATCH = int(os.environ.get("MB", 8))
PATCH_S = 1.0  # that a fit should take
FIRST_NEW_FRAMES = 128
# A fit makes up for so small a change of a calibration.
NEAR_TURN_DEG = 2.0
NEAR_SHARE = 0.25


def are_near(before: dict[str, Any], now: dict[str, Any]) -> bool:
    """Whether a fit under one calibration is a good start under another."""

    def is_near(name: str) -> bool:
        ours, theirs = before.get(name), now.get(name)
        if ours is None or theirs is None or np.asarray(ours).dtype.kind != "f":
            return bool(ours == theirs)
        if name == "scan_rotation_deg":
            return abs(math.remainder(ours - theirs, 360)) <= NEAR_TURN_DEG
        return np.shape(ours) == np.shape(theirs) and np.allclose(ours, theirs, rtol=NEAR_SHARE, atol=0)

    return all(map(is_near, AUTO_KEYS))


def _for_patch(design: DesignValues, epochs: int, world_size: int) -> DesignValues:
    """Object and probe alone, at full steps. All else is held at its first guess."""
    first = next(stage for stage in design.train_conf.stages if stage.epochs)
    stage = Stage(
        epochs=epochs,
        decay_epochs=epochs,
        noise=first.noise,
        refine=tuple(name for name in ("object", "probe") if design.refines(name)),
        lr=StepFactors(object=min(1, first.lr.object), probe=min(1, first.lr.probe)),
    )
    assert design.data
    changes = {
        "batch_size": max(MIN_BATCH, world_size),
        "const_local_batch": False,
        "object_split": False,
        "frames_per_epoch": None,
        "data": design.data.model_copy(update={"validation_fraction": 0, "descan": False}),
    }
    return with_stages(design, [stage]).model_copy(update=changes)


class Sketch:
    def __init__(self, folder: Path, ranks: Ranks, stop: StopRequest, failed: FailedWrites) -> None:
        self._folder = folder
        self._ranks = ranks
        self._stop = stop
        self._failed = failed
        self._mosaic: Mosaic | None = None
        self._most_new = FIRST_NEW_FRAMES
        self.found: dict[str, Any] = {}  # the calibration under which it is fitted
        self.visits = np.zeros(0, int)  # (input frames,): the epochs that each has had
        self.progress = Progress()  # with an entry for each patch

    def resume(self, result: Reconstruction, found: dict[str, Any]) -> None:
        kind = OBJECT_KINDS["potential" if result.is_unwrapped else "complex"]
        self._mosaic = Mosaic.of_result(result, kind)
        self.found = found
        self.visits = np.zeros(len(result.positions_m), int)
        self.visits[result.used] = PATCH_EPOCHS

    def _forget(self) -> None:
        self._mosaic = None
        self.visits[:] = 0

    def recalibrate(self, found: dict[str, Any], inputs: Inputs) -> None:
        """`inputs` have those values."""
        if self._mosaic and not are_near(self.found, found):
            log.info("More frames have changed the calibration, so the fit begins anew.")
            self._forget()
        if self._mosaic and found != self.found:
            self._mosaic.move_to(inputs.source.canvas, inputs.source.input_positions_m)
        self.found = found

    def visits_of(self, inputs: Inputs) -> np.ndarray:
        """(frames,), of those that the design chooses."""
        source = inputs.source
        self.visits = np.pad(self.visits, (0, max(0, len(source.input_positions_m) - len(self.visits))))
        return self.visits[source.input_indices(np.arange(source.frames.num_frames))]

    def _prepared(self, inputs: Inputs, frames: np.ndarray) -> Prepared:
        patch = inputs.source.only(frames)
        canvas = canvas_around(patch.positions_m, patch.optics)
        patch = replace(patch, canvas=self._mosaic.on_grid(canvas) if self._mosaic else canvas)
        epochs = PATCH_EPOCHS if self._mosaic else FIRST_EPOCHS
        design = _for_patch(inputs.loaded.design, epochs, self._ranks.world_size)
        standing = Standing(
            stated=replace(inputs.loaded, design=design),
            found=self.found,
            searched=Searched(),
            progress=Progress(),
            timing={},
            file=inputs.file,
            folder=self._folder,
            failed=self._failed,
        )
        inputs = replace(inputs, loaded=standing.stated, source=patch)
        return prepare_round(standing, self._ranks, self._stop, inputs=inputs)

    def _start(self, prepared: Prepared) -> Model | None:
        if self._mosaic:
            model = initial_model(prepared.plan, prepared.scan, self._ranks)
            if self._mosaic.suits(model):
                self._mosaic.lend_to_(model)
                prepared.standing.progress.coarse_epochs = PATCH_EPOCHS
                return model
            self._forget()  # it was resumed under another model
        return None

    def fit_patch(self, inputs: Inputs) -> Prepared:
        """May raise Stopped, or InputError if the frames cannot be used yet."""
        started_s = time.perf_counter()
        frames = next_patch(inputs.source.positions_m, self.visits_of(inputs), self._most_new)
        prepared = self._prepared(inputs, frames)
        progress = prepared.standing.progress
        model = self._start(prepared)
        fitted = fit(prepared.plan, prepared.scan, self._ranks, stop=self._stop, model=model, progress=progress)
        if isinstance(fitted.cut_short_by, Stopped):
            raise Stopped
        if self._mosaic:
            self._mosaic.take_from(fitted.problem.model)
        else:
            self._mosaic = Mosaic.of_model(fitted.problem.model)
        self.visits[inputs.source.input_indices(frames)] += max(1, progress.epochs_done)
        del fitted, model
        gc.collect()  # a fit's parts refer to each other, and would pile up

        own_s = time.perf_counter() - started_s
        spent_s = float(self._ranks.summed(np.array([own_s]))[0]) / self._ranks.world_size
        log.debug("A patch of %d frames took %.2f s. %s", len(frames), spent_s, (progress.train_s, prepared.standing.timing))
        self._most_new = max(self._most_new // 2, round(PATCH_S / spent_s * len(frames) / 2), 64)
        self.progress.train_s += progress.train_s
        self.progress.history += [entry | {"epoch": self.progress.epochs_done + 1} for entry in progress.history[-1:]]
        return prepared

    def result(self) -> Reconstruction | None:
        return self._mosaic and self._mosaic.result(self.visits > 0)

    def hand_over(self, prepared: Prepared) -> Model | None:
        """The whole scan's first model; or None, if that had better start from nothing."""
        mosaic, self._mosaic = self._mosaic, None
        standing = prepared.standing
        scan = prepared.scan
        design = prepared.plan.design
        # The sketch took a beam's shifts for a part of the object, and held no frame out.
        is_misled = scan.descan_px is not None or scan.wander_px is not None or design.validation_fraction
        if not mosaic or is_misled or standing.progress.has_begun or not are_near(self.found, standing.found):
            return None
        model = initial_model(prepared.plan, scan, self._ranks)
        if not mosaic.suits(model):
            return None
        mosaic.start_(model)
        standing.progress.coarse_epochs = max(1, round(float(self.visits.mean())))
        log.debug("visits %s", self.visits.mean())
        stage = design.train_conf.stages[0]
        if stage.engine == "gradient" and model.unknowns(stage.refine).keys() <= {"object", "probe"}:
            lead = min(stage.full_step_epochs - 1, stage.epochs - MIN_EPOCHS_FOR_TRIALS)
            standing.progress.lead_epochs = int(os.environ.get("LEAD", max(0, lead)))
        return model
