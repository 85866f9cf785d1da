"""What a live run fits while the scan goes on. It becomes the start of the fit to the whole scan.

Each patch is an ordinary, short `fit`. The methods here run on all ranks together.
"""

import logging
import math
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
from ptyrecon.garbage import release_memory
from ptyrecon.io.files import FailedWrites
from ptyrecon.io.result import Reconstruction
from ptyrecon.live.mosaic import Mosaic
from ptyrecon.live.patches import MIN_NEIGHBOUR_SHARE, next_patch
from ptyrecon.model.model import Model
from ptyrecon.physics.canvas import canvas_around
from ptyrecon.plan.inputs import Inputs
from ptyrecon.run.preparation import Prepared, Standing, prepare_round
from ptyrecon.selection.history import Searched
from ptyrecon.train.fit import fit
from ptyrecon.train.initial import initial_model
from ptyrecon.train.progress import Progress

log = logging.getLogger(__name__)

PATCH_EPOCHS = 2  # one at full steps, and one in which they shrink
END_EPOCHS = 3  # of the first patch and the last, whose frames lack the help of a patch before or after
PATCH_BATCH = 8  # on one rank
PATCH_S = 0.7  # that a patch should take
SMALL_SCAN_PATCHES = 4
FIRST_PATCH_FRAMES = 128  # until one has been timed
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
    """It fits the object and the probe. All else is held at its first guess."""
    first = next(stage for stage in design.train_conf.stages if stage.epochs)
    stage = Stage(
        epochs=epochs,
        decay_epochs=epochs - 1,
        noise=first.noise,
        refine=tuple(name for name in ("object", "probe") if design.refines(name)),
        lr=StepFactors(object=min(1, first.lr.object), probe=min(1, first.lr.probe)),
    )
    assert design.data
    changes = {
        "batch_size": max(PATCH_BATCH, world_size),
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
        self._found: dict[str, Any] = {}  # the calibration under which it is fitted
        self._is_fitted = np.zeros(0, bool)  # (input frames,)
        self._affordable = FIRST_PATCH_FRAMES

    def __bool__(self) -> bool:
        return self._mosaic is not None

    def resume(self, result: Reconstruction, found: dict[str, Any]) -> None:
        self._mosaic = Mosaic.of_result(result)
        self._found = found
        self._is_fitted = np.zeros(len(result.positions_m), bool)
        self._is_fitted[result.used] = True

    def _forget(self) -> None:
        self._mosaic = None
        self._is_fitted[:] = False

    def recalibrate(self, found: dict[str, Any], inputs: Inputs) -> None:
        """`inputs` have those values."""
        if self._mosaic and not are_near(self._found, found):
            log.info("More frames have changed the calibration, so the fit begins anew.")
            self._forget()
        if self._mosaic:
            self._mosaic.move_to(inputs.source.canvas, inputs.source.input_positions_m)
        self._found = found

    def _are_fitted(self, inputs: Inputs) -> np.ndarray:
        """(frames,) bool, of those that the design chooses."""
        source = inputs.source
        added = max(0, len(source.input_positions_m) - len(self._is_fitted))
        self._is_fitted = np.pad(self._is_fitted, (0, added))
        return self._is_fitted[source.input_indices(np.arange(source.frames.num_frames))]

    def new_frames(self, inputs: Inputs) -> int:
        return int(np.count_nonzero(~self._are_fitted(inputs)))

    def _prepared(self, inputs: Inputs, frames: np.ndarray, epochs: int) -> Prepared:
        patch = inputs.source.only(frames)
        canvas = canvas_around(patch.positions_m, patch.optics)
        patch = replace(patch, canvas=self._mosaic.on_grid(canvas) if self._mosaic else canvas)
        design = _for_patch(inputs.loaded.design, epochs, self._ranks.world_size)
        standing = Standing(
            stated=replace(inputs.loaded, design=design),
            found=self._found,
            searched=Searched(),
            progress=Progress(),
            timing={},
            file=inputs.file,
            folder=self._folder,
            failed=self._failed,
        )
        inputs = replace(inputs, loaded=standing.stated, source=patch)
        return prepare_round(standing, self._ranks, self._stop, inputs=inputs)

    def _model_for(self, prepared: Prepared) -> Model | None:
        """None if there is nothing that it could go on from."""
        if self._mosaic:
            model = initial_model(prepared.plan, prepared.scan, self._ranks)
            if self._mosaic.suits(model):
                prepared.standing.progress.began_live = True
                return model
            self._forget()  # it was resumed under another model
        return None

    def _fit(self, prepared: Prepared) -> None:
        model = self._model_for(prepared)
        if model and self._mosaic:
            self._mosaic.lend_to_(model)
        progress = prepared.standing.progress
        fitted = fit(
            prepared.plan, prepared.scan, self._ranks, stop=self._stop, model=model, progress=progress
        )
        if isinstance(fitted.cut_short_by, Stopped):
            raise Stopped
        self._mosaic = self._mosaic or Mosaic.of_model(fitted.problem.model)
        self._mosaic.take_from(fitted.problem)

    def fit_patch(self, inputs: Inputs, is_last: bool) -> Prepared:
        """May raise Stopped, or InputError if the frames cannot be used yet."""
        started_s = time.perf_counter()
        # The whole scan's fit comes next, so the last patch need only take in the new frames.
        needed = math.ceil(self.new_frames(inputs) / (1 - MIN_NEIGHBOUR_SHARE)) + 1
        size = min(self._affordable, needed) if is_last else self._affordable
        frames = next_patch(inputs.source.positions_m, self._are_fitted(inputs), size)
        prepared = self._prepared(inputs, frames, END_EPOCHS if is_last or not self else PATCH_EPOCHS)
        self._fit(prepared)
        self._is_fitted[inputs.source.input_indices(frames)] = True
        release_memory()  # a fit's parts refer to each other, and would pile up with their frames

        own_s = np.array([time.perf_counter() - started_s])
        spent_s = float(self._ranks.summed(own_s)[0]) / self._ranks.world_size
        log.debug("A patch of %d frames took %.2f s.", len(frames), spent_s)
        affordable = round(len(frames) * PATCH_S / spent_s)
        # A small patch's time is mostly overhead, and says little of a larger one's.
        self._affordable = affordable if spent_s > PATCH_S else max(affordable, self._affordable)
        return prepared

    def is_small(self) -> bool:
        """Whether a fit to all its frames takes only a few seconds."""
        return len(self._is_fitted) <= SMALL_SCAN_PATCHES * self._affordable

    def result(self) -> Reconstruction | None:
        return self._mosaic.result(self._is_fitted) if self._mosaic else None

    def hand_over(self, prepared: Prepared) -> Model | None:
        """The whole scan's first model; or None, if that had better start as it otherwise would."""
        standing = prepared.standing
        scan = prepared.scan
        # The patches took a beam's shifts for a part of the object, and held no frame out.
        has_shifts = scan.descan_px is not None or scan.wander_px is not None
        is_unfit = has_shifts or prepared.plan.design.validation_fraction
        if is_unfit or standing.progress.has_begun or not are_near(self._found, standing.found):
            self._forget()
        model = self._model_for(prepared)
        if model and self._mosaic:
            self._mosaic.start_(model)
        self._forget()
        return model
