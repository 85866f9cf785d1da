"""A live run's way through the scan: look, calibrate, fit a patch, show; until the scan has ended.

Its methods run on all ranks together, and rank 0 decides all that depends on the clock.
"""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ptyrecon.cluster.launchers import Placement
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.data.opening import open_measured
from ptyrecon.data.scan_file import ScanFile
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.io.files import FailedWrites
from ptyrecon.io.folder import CHECKPOINT_NAME, RESULT_NAME, SUMMARY_NAME
from ptyrecon.io.result import read_result
from ptyrecon.io.summary import Status, Summary, read_summary
from ptyrecon.live.lookout import Lookout, Sighting
from ptyrecon.live.pacing import POLL_S, Chore, Delay, Obstacles
from ptyrecon.messages import InputError, RunWarning
from ptyrecon.plan.inputs import Inputs, check_model, open_inputs
from ptyrecon.report.wording import sentence
from ptyrecon.run.first_summary import first_summary
from ptyrecon.run.preparation import Prepared
from ptyrecon.run.record import Record
from ptyrecon.run.sketch import Sketch
from ptyrecon.selection.calibration import Calibration, calibrate

log = logging.getLogger(__name__)

# A refusal that blames one of these keys may pass with more frames.
CURED_BY_FRAMES = ("data", "geometry.scan_step")
FIRST_FRAMES = 16
FEW_FRAMES = 32  # fewer new ones than this wait until a picture is due
PICTURE_INTERVAL_S = 1.0
# At least so many times as long is spent between two of these as on one.
REST_OVER_PICTURE = 2
REST_OVER_CALIBRATION = 4


@dataclass(frozen=True)
class _Turn:
    sighting: Sighting
    is_calibration_due: bool
    is_picture_due: bool


def _with(loaded: LoadedDesign, **values: Any) -> LoadedDesign:
    return replace(loaded, design=loaded.design.model_copy(update=values))


@contextmanager
def _unannounced() -> Iterator[None]:
    """A calibration's cures are not the run's until it has seen the whole scan."""
    logger = logging.getLogger(calibrate.__module__)
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = False


class Follower:
    def __init__(
        self,
        loaded: LoadedDesign,
        folder: Path,
        job: Placement,
        ranks: Ranks,
        stop: StopRequest,
        failed: FailedWrites,
        record: Record | None,
    ) -> None:
        design = loaded.design
        self._loaded = loaded
        self._folder = folder
        self._job = job
        self._ranks = ranks
        self._stop = stop
        self._record = record
        self._lookout = Lookout(design)
        self._pictures = Chore(REST_OVER_PICTURE, design.preview_interval_s or PICTURE_INTERVAL_S)
        self._calibrations = Chore(REST_OVER_CALIBRATION)
        self._delay = Delay()
        self._obstacles = Obstacles()
        self.sketch = Sketch(folder, ranks, stop, failed)
        self._has_patches = design.refines("object") and not design.model.start_from
        self._stated = loaded  # with what the last calibration found
        self._summary: Summary | None = None  # as of the last patch, on rank 0
        self._is_shown = True
        self._misfits: list[dict[str, Any]] = []  # as a history, by the frames fitted so far
        # Numbers of frames.
        self._arrived = 0
        self._fitted = 0
        self._calibrated_on = 0
        self._checkpointed: float = 0  # in the fit whose checkpoint the folder holds

    @property
    def has_checkpoint(self) -> bool:
        """Of a fit to all the frames that have arrived."""
        return self._checkpointed > 0

    def figures(self) -> dict[str, Any]:
        """For the summary."""
        return {"frames_arrived": self._arrived, "frames_fitted": self._fitted}

    def resume(self) -> None:
        """From what the folder holds."""
        self._ranks.wait_for_first()
        with self._ranks.refusing_together():
            summary = read_summary(self._folder) if (self._folder / SUMMARY_NAME).exists() else {}
            figures = summary.get("live", {})
            if (self._folder / CHECKPOINT_NAME).exists():
                self._checkpointed = figures.get("frames_arrived", math.inf)
            if figures and (self._folder / RESULT_NAME).exists():
                self.sketch.resume(
                    read_result(self._folder / RESULT_NAME, "--resume"), summary["calibration"]
                )
                log.info("Resuming from the fit to %d frames.", figures["frames_fitted"])
        self._calibrated_on = 0
        self._summary = None

    def _next_turn(self) -> _Turn:
        def decide() -> _Turn:
            return _Turn(self._lookout.look(), self._calibrations.is_due, self._pictures.is_due)

        if self._ranks.those_where(bool(self._stop)):
            raise Stopped
        return self._ranks.decided_by_first(decide, _Turn)

    def _file(self) -> ScanFile:
        """Rank 0 has just opened it."""
        return self._lookout.file or ScanFile.of(self._loaded.design)

    def _opened(self, loaded: LoadedDesign, is_whole: bool = False) -> Inputs:
        with self._ranks.refusing_together():
            file = self._file()
            inputs = open_inputs(loaded, file if is_whole else file.cut_to(self._arrived))
        own = np.array([len(inputs.source.input_positions_m)])
        if self._ranks.those_where(self._ranks.summed(own)[0] != self._ranks.world_size * own[0]):
            raise InputError("not all nodes see the same frames yet. Go on with --resume.", "data.file")
        return inputs

    def _check_design(self) -> None:
        """Refuses now what more frames would not cure."""
        design = _with(self._loaded, truth=None).design
        with self._ranks.refusing_together():
            try:
                source = open_measured(design, self._file().cut_to(self._arrived))
                if not source.optics.microscope:
                    check_model(design, source)
            except InputError as refusal:
                if refusal.key and not refusal.key.startswith(CURED_BY_FRAMES):
                    raise

    def _calibrate(self) -> None:
        loaded = _with(self._loaded, truth=None)
        with self._calibrations.doing():
            inputs = self._opened(loaded)
            if inputs.source.optics.microscope:  # each of whose images shows all of the object
                self._has_patches = False
                return
            with _unannounced():
                calibration = self._ranks.decided_by_first(lambda: calibrate(inputs, self._stop), Calibration)
        found = calibration.values
        if found:
            log.info("Found in the first %d frames: %s", self._arrived, sentence(found))
        with self._ranks.refusing_together():
            self._stated = loaded.with_found(found)
        self.sketch.recalibrate(found, self._opened(self._stated))
        self._calibrated_on = self._arrived

    def _fit(self, turn: _Turn) -> bool:
        """One patch, if it is time for one."""
        has_ended = turn.sighting.has_ended
        is_outdated = self._arrived >= 2 * self._calibrated_on and not has_ended
        if (is_outdated and turn.is_calibration_due) or (has_ended and not self._calibrated_on):
            self._calibrate()
        is_time = self._arrived >= self._fitted + FEW_FRAMES or turn.is_picture_due or has_ended
        if not (self._calibrated_on and is_time):
            return False
        inputs = self._opened(self._stated)
        patch = self.sketch.fit_patch(inputs, is_last=has_ended) if self.sketch.new_frames(inputs) else None
        self._fitted = self._arrived - self.sketch.new_frames(inputs)
        self._delay.note_fitted(self._fitted)
        if patch:
            self._note(patch)
        return patch is not None

    def _note(self, patch: Prepared) -> None:
        if record := self._record:
            summary = first_summary(patch, record.name, record.provenance, self._job, self._ranks, ())
            self._summary = replace(
                summary, num_frames=self._fitted, epochs_planned=0, timing={}, warnings=[]
            )
            self._misfits += [
                entry | {"epoch": self._fitted} for entry in patch.standing.progress.history[-1:]
            ]
            self._is_shown = False

    def show(self, status: Status = "running") -> None:
        is_news = not self._is_shown or status != "running"
        if not (self._record and self._summary and is_news and (result := self.sketch.result())):
            return
        self._is_shown = True
        log.info("%d frames have arrived, and %d are fitted.", self._arrived, self._fitted)
        summary = replace(self._summary, status=status, live=self.figures())
        with self._pictures.doing():
            self._record.show_sketch(result, summary, self._misfits, self._stated.design)

    def _take_turn(self, turn: _Turn) -> bool:
        """Returns whether it fitted any frames."""
        self._arrived = turn.sighting.frames
        if self._arrived <= self._checkpointed:
            self._fitted = self._arrived
            return False
        if self._checkpointed and self._record:  # its fit is to fewer frames, and its result is kept
            (self._folder / CHECKPOINT_NAME).unlink(missing_ok=True)
        self._checkpointed = 0
        # A scan that has ended before any fit is best taken as a whole.
        if (
            not self._has_patches
            or self._arrived < FIRST_FRAMES
            or (turn.sighting.has_ended and not self.sketch)
        ):
            return False
        if not self._calibrated_on:
            self._check_design()
        self._delay.note_arrived(self._arrived)
        try:
            has_fitted = self._fit(turn)
        except InputError as obstacle:  # one that lasts is the refusal, when the scan has ended
            self._obstacles.note(obstacle, logging.WARNING)
            return False
        if has_fitted:
            self._obstacles.note(None)
        return has_fitted

    def follow(self) -> Inputs:
        """Until the scan has ended. May raise Stopped."""
        design = self._loaded.design
        assert design.data
        log.info(
            "Following %s, until no frame has come for %s.", design.data.file, design.live_timeout_s.text
        )
        while True:
            turn = self._next_turn()
            if self._lookout.obstacle:
                self._obstacles.note(self._lookout.obstacle)
            has_fitted = self._take_turn(turn)
            if turn.sighting.has_ended and (self._fitted == self._arrived or not has_fitted):
                if not self.sketch.is_small():  # or the final picture comes soon enough
                    self.show()
                return self._whole_scan(turn.sighting)
            if self._pictures.is_due:
                self.show()
            if not has_fitted:
                time.sleep(POLL_S)

    def _whole_scan(self, sighting: Sighting) -> Inputs:
        self._fitted = self._arrived
        # The resolved design is live only if no other run could read the files.
        loaded = _with(self._loaded, live=sighting.has_writer or not sighting.is_whole)
        if sighting.is_complete:
            log.info("The scan is complete, with %d frames.", self._arrived)
            return self._opened(loaded, is_whole=True)
        message = (
            f"No new frame came in {self._loaded.design.live_timeout_s.text}, so the scan is taken to have "
            f"ended with the {self._arrived} frames that came. If more come, add --resume."
        )
        warning = RunWarning("scan_timed_out", message, self._arrived)
        # Only a whole fly scan shows how many of its encoder's rows go with a frame.
        is_whole = sighting.is_whole and loaded.design.geometry.fly_duty is not None
        return self._opened(replace(loaded, warnings=(*loaded.warnings, warning)), is_whole)

    def has_more(self) -> bool:
        """Whether frames have come since the scan seemed to end."""
        if self._ranks.is_first:
            self._lookout.refresh()
        return bool(self._ranks.those_where(self._lookout.arrival.frames > self._arrived))
