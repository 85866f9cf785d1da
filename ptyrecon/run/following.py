"""A live run's way through the scan: look, calibrate, fit a patch, show; until the scan has ended.

Its methods run on all ranks together, and rank 0 decides all that depends on the clock.
"""

import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ptyrecon.cluster.launchers import Placement
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.data.scan_file import ScanFile
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.io.files import FailedWrites
from ptyrecon.io.folder import CHECKPOINT_NAME, RESULT_NAME, SUMMARY_NAME
from ptyrecon.io.result import read_result
from ptyrecon.io.summary import Status, read_summary
from ptyrecon.live.lookout import Lookout, Sighting
from ptyrecon.messages import InputError, RunWarning
from ptyrecon.plan.inputs import Inputs, open_inputs
from ptyrecon.run.first_summary import first_summary
from ptyrecon.run.preparation import Prepared, calibrated
from ptyrecon.run.record import Record
from ptyrecon.run.sketch import Sketch

log = logging.getLogger(__name__)

POLL_S = 0.1
FIRST_FRAMES = 16
FEW_FRAMES = 32  # fewer new ones than this wait for the next picture
MAX_DELAY_S = 5.0
PICTURE_INTERVAL_S = 1.0
WORK_OVER_PICTURE = 2  # at least so many times as long is spent between two pictures as on one
WORK_OVER_CALIBRATION = 4


@dataclass(frozen=True)
class _Turn:
    sighting: Sighting
    may_calibrate: bool
    is_picture_due: bool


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
        self._loaded = loaded
        self._folder = folder
        self._job = job
        self._ranks = ranks
        self._stop = stop
        self._record = record
        self._lookout = Lookout(loaded.design)
        self.sketch = Sketch(folder, ranks, stop, failed)
        self._arrived = 0
        self._concluded = 0  # frames, if the folder has the checkpoint of a fit to so many
        self._calibrated_on = 0  # frames
        self._stated = loaded  # with what that has found
        self._last: Prepared | None = None  # patch
        self._fitted = 0
        self._is_shown = True
        self._is_behind = False
        self._told = ""
        self._calibration_due_s = self._picture_due_s = 0.0
        self._seen_s: list[tuple[int, float]] = []

    @property
    def has_work(self) -> bool:
        return bool(self._last or self.sketch.visits.any() or self._concluded)

    def resume(self) -> None:
        """From what the folder holds."""
        with self._ranks.refusing_together():
            summary = read_summary(self._folder) if (self._folder / SUMMARY_NAME).exists() else {}
            if (self._folder / CHECKPOINT_NAME).exists():
                self._concluded = summary.get("live", {}).get("frames_arrived", 10**9)
            if "live" in summary and (self._folder / RESULT_NAME).exists():
                result = read_result(self._folder / RESULT_NAME, "--resume")
                self.sketch.resume(result, summary["calibration"])
        self._calibrated_on = 0

    def figures(self) -> dict[str, Any]:
        """For the summary."""
        return {"frames_arrived": self._arrived, "frames_fitted": self._fitted}

    def _next_turn(self) -> _Turn:
        def decide() -> _Turn:
            sighting = self._lookout.look()
            now_s = time.monotonic()
            return _Turn(sighting, now_s >= self._calibration_due_s, now_s >= self._picture_due_s)

        if self._ranks.those_where(bool(self._stop)):
            raise Stopped
        return self._ranks.decided_by_first(decide, _Turn)

    def _tell(self, obstacle: InputError) -> None:
        """Most pass with the next frames. One that does not is the refusal when the scan ends."""
        if str(obstacle) != self._told:
            self._told = str(obstacle)
            log.info("Waiting, since %s%s", f"{obstacle.key}: " if obstacle.key else "", obstacle)

    def _opened(self, loaded: LoadedDesign, count: int | None) -> Inputs:
        with self._ranks.refusing_together():
            file = self._lookout.file or ScanFile.of(loaded.design)
            return open_inputs(loaded, file if count is None else file.cut_to(count))

    def _arrived_inputs(self, may_calibrate: bool) -> Inputs | None:
        """With a calibration that has seen at least half of them, time permitting. None if they are no use yet."""
        count = self._arrived
        if not (may_calibrate and count >= 2 * self._calibrated_on):
            return self._opened(self._stated, count) if self._calibrated_on else None
        started_s = time.monotonic()
        try:
            loaded = replace(self._loaded, design=self._loaded.design.model_copy(update={"truth": None}))
            found = calibrated(self._opened(loaded, count), self._ranks, self._stop).values
        finally:
            now_s = time.monotonic()
            self._calibration_due_s = now_s + WORK_OVER_CALIBRATION * (now_s - started_s)
        log.debug("Calibrated on %d frames in %.2f s.", count, now_s - started_s)
        with self._ranks.refusing_together():
            self._stated = loaded.with_found(found)
        inputs = self._opened(self._stated, count)
        self.sketch.recalibrate(found, inputs)
        self._calibrated_on = count
        return inputs

    def _fit(self, turn: _Turn) -> bool:
        """One patch, if there is one worth it."""
        inputs = self._arrived_inputs(turn.may_calibrate)
        if inputs is None:
            return False
        visits = self.sketch.visits_of(inputs)
        new = np.count_nonzero(visits == 0)
        if new < FEW_FRAMES and not (new and (turn.is_picture_due or turn.sighting.has_ended)):
            return False
        self._last = self.sketch.fit_patch(inputs)
        self._fitted = self._arrived - int(np.count_nonzero(self.sketch.visits_of(inputs) == 0))
        self._is_shown = False
        self._concluded = 0
        return True

    def _mind_delay(self) -> None:
        now_s = time.monotonic()
        self._seen_s = [each for each in (*self._seen_s, (self._arrived, now_s)) if each[0] > self._fitted]
        waiting = self._arrived - self._fitted
        if self._seen_s and now_s - self._seen_s[0][1] > MAX_DELAY_S and not self._is_behind:
            self._is_behind = True
            log.warning("The fit is %d frames behind the detector. It drops none, and will catch up.", waiting)
        elif self._is_behind and not waiting:
            self._is_behind = False
            log.info("The fit has caught up.")

    def show(self, status: Status = "running") -> None:
        record = self._record
        self._is_shown = True
        if not (record and self._last and (result := self.sketch.result())):
            return
        started_s = time.monotonic()
        log.info("%d frames have arrived, and %d are fitted.", self._arrived, self._fitted)
        summary = first_summary(self._last, record.name, record.provenance, self._job, self._ranks, ())
        summary = replace(summary, num_frames=self._fitted, live=self.figures(), warnings=[], timing={})
        record.show_sketch(result, summary, self.sketch.progress, self._stated.design, status)
        now_s = time.monotonic()
        log.debug("Drawn in %.2f s.", now_s - started_s)
        wait_s = max(PICTURE_INTERVAL_S, WORK_OVER_PICTURE * (now_s - started_s))
        self._picture_due_s = now_s + (self._loaded.design.preview_interval_s or wait_s)

    def _can_sketch(self) -> bool:
        design = self._loaded.design
        return design.refines("object") and not design.model.start_from and design.geometry.propagation != "fourier"

    def follow(self) -> Inputs:
        """Until the scan has ended. May raise Stopped."""
        while True:
            turn = self._next_turn()
            sighting = turn.sighting
            self._arrived = sighting.frames
            has_fitted = False
            is_wanted = self._arrived > max(FIRST_FRAMES, self._concluded) and self._can_sketch()
            if is_wanted and (self.sketch.visits.any() or not sighting.has_ended):
                try:
                    has_fitted = self._fit(turn)
                except InputError as obstacle:
                    self._tell(obstacle)
            if sighting.has_ended and not has_fitted:
                return self._whole(sighting)
            if self._lookout.obstacle:
                self._tell(self._lookout.obstacle)
            if self._last:
                self._mind_delay()
            if not (self._is_shown or sighting.has_ended) and time.monotonic() >= self._picture_due_s:
                self.show()
            if not has_fitted:
                time.sleep(POLL_S)

    def _whole(self, sighting: Sighting) -> Inputs:
        loaded = self._loaded
        log.info("The scan has ended, with %d frames.", sighting.frames)
        if sighting.is_whole:
            return self._opened(replace(loaded, design=loaded.design.model_copy(update={"live": False})), None)
        return self._opened(loaded, sighting.frames)
