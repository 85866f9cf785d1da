"""Where one rank tries changes to a design, all on the same patch and the same held-out pixels."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ptyrecon.analysis.diagnostics.residuals import Residuals
from ptyrecon.analysis.gain import gain_of
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.calibration.noise_level import NoiseLevel
from ptyrecon.data.scan import Scan
from ptyrecon.data.screening.outliers import without_outliers
from ptyrecon.data.screening.screen import load_alone
from ptyrecon.data.source import ScanSource
from ptyrecon.design.changes import CHIP_GAPS, ENGINE, Change, changed, with_stages
from ptyrecon.design.schema import DesignValues
from ptyrecon.design.stages import Stage
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import InputError
from ptyrecon.plan.inputs import Inputs, check_model
from ptyrecon.plan.memory import budget_of, fits_frames
from ptyrecon.plan.plan import make_plan
from ptyrecon.selection.evidence import Evidence, evidence_of
from ptyrecon.selection.patches import noise_of, telling_frames
from ptyrecon.selection.score_tests import score_tests
from ptyrecon.selection.trials import Trial, run_trial, with_shifts
from ptyrecon.train.residuals import gather_residuals

log = logging.getLogger(__name__)

# Trials take so many pixels, within these numbers of frames.
TRIAL_PIXELS = 200 * 64**2
TRIAL_FRAMES = (100, 200)
TRIAL_EPOCHS = 8
FRESH_TRIAL_EPOCHS = 14  # from an empty object


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    noise: NoiseLevel

    @property
    def explained(self) -> float:
        """Its gain over the mean frame."""
        return gain_of(self.trial.losses, self.trial.blank_losses).value

    @cached_property
    def result(self) -> Reconstruction:
        return self.trial.fitted.result()

    @cached_property
    def residuals(self) -> Residuals:
        return gather_residuals(self.trial.fitted.problem).with_noise(self.noise)

    @cached_property
    def evidence(self) -> Evidence:
        problem = self.trial.fitted.problem
        return evidence_of(problem, self.result, self.residuals, score_tests(problem))


def _one_stage(design: DesignValues, engine: str, epochs: int) -> DesignValues:
    """All that the design's stages refine, at once. What differs between its engines is not on trial."""
    stages = [stage for stage in design.train_conf.stages if stage.epochs]
    stage = Stage(
        engine=engine,  # type: ignore[arg-type]
        epochs=epochs,
        noise=stages[-1].noise,
        refine=tuple(sorted({name for stage in stages for name in stage.refined})),
        regularize=stages[-1].regularize,
    )
    return with_stages(design, [stage])


class TrialRunner:
    def __init__(
        self, inputs: Inputs, ranks: Ranks, stop: StopRequest, before_trial: Callable[[], None]
    ) -> None:
        """Nothing is read until it is needed."""
        self._before_trial = before_trial
        self.inputs = inputs
        self.design = inputs.loaded.design
        self.stop = stop
        self._ranks = ranks

    @cached_property
    def frames(self) -> np.ndarray:
        """As the input counts them."""
        source = self.inputs.source
        count = np.clip(TRIAL_PIXELS // math.prod(source.optics.frame_shape), *TRIAL_FRAMES)
        return source.input_indices(telling_frames(source, int(count)))

    def on(self, frames: np.ndarray, change: Change) -> "TrialRunner":
        """Another runner, for other frames of the changed design."""
        runner = TrialRunner(self.opened(change), self._ranks, self.stop, self._before_trial)
        runner.frames = frames
        return runner

    def patch_of(self, source: ScanSource) -> ScanSource:
        return source.only(
            self.frames if source.chosen is None else np.searchsorted(source.chosen, self.frames)
        )

    def _read(self, patch: ScanSource) -> Scan:
        return without_outliers(load_alone(patch), patch, self.design.data)

    @cached_property
    def scan(self) -> Scan:
        return self._read(self.patch_of(self.inputs.source))

    @cached_property
    def noise(self) -> NoiseLevel:
        return noise_of(self.patch_of(self.inputs.source), self.scan)

    def opened(self, change: Change) -> Inputs:
        """The whole scan under the changed design. Raises InputError if it has no place for the change."""
        before = self.design
        design = changed(before, change)
        is_same_scan = (design.data, design.geometry) == (before.data, before.geometry)
        if not (is_same_scan and design.model.detector == before.model.detector):
            return self.inputs.under(design)
        check_model(design, self.inputs.source)
        return replace(self.inputs, loaded=replace(self.inputs.loaded, design=design))

    def _check_memory(self, inputs: Inputs) -> None:
        """Raises InputError if the whole scan could not take the cure."""
        plan = make_plan(inputs, self._ranks.world_size)
        fits_frames(plan, self._ranks.device.type, budget_of(plan.design, self._ranks))

    def run(self, change: Change, start: Reconstruction | None) -> Outcome | None:
        """Goes on from `start`, or else begins as the design does. None if it is refused, or diverges."""
        try:
            inputs = self.opened(change)
            self._check_memory(inputs)
            self._before_trial()
            epochs = TRIAL_EPOCHS if start else FRESH_TRIAL_EPOCHS
            design = _one_stage(inputs.loaded.design, change.get(ENGINE, "gradient"), epochs)
            patch = self.patch_of(inputs.source)
            inputs = Inputs(replace(inputs.loaded, design=design), inputs.file, patch, start or inputs.start)
            scan = self._read(patch) if CHIP_GAPS in change else self.scan
            scan = with_shifts(scan, design, patch, inputs.start)
            trial = run_trial(inputs, scan, self.noise, self.stop, self._ranks.device)
        except InputError as refusal:
            log.debug("No trial of %s: %s", change, refusal)
            return None
        return Outcome(trial, self.noise) if trial.losses else None
