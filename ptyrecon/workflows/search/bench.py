"""Where one rank runs trials of changes to a design, all on the same patch and the same spared pixels."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch

from ptyrecon.analysis.judge import Losses, gain_of
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.noise_level import NoiseLevel
from ptyrecon.data.saturation import find_saturation
from ptyrecon.data.scan import Scan
from ptyrecon.data.screening import load_alone
from ptyrecon.design.changes import ENGINE, EPOCHS, Change, changed
from ptyrecon.design.schema import DesignValues
from ptyrecon.design.stages import Stage
from ptyrecon.messages import InputError
from ptyrecon.model.corrections.slice_lean import total_lean_px
from ptyrecon.workflows.patches import noise_of, telling_frames
from ptyrecon.workflows.plan import Inputs, check_model, open_inputs
from ptyrecon.workflows.residuals import gather_residuals
from ptyrecon.workflows.search.clues import gather_clues
from ptyrecon.workflows.search.evidence import Evidence, evidence_of
from ptyrecon.workflows.search.remedies import DIRECT, WIDER_WINDOW, Remedy, needs_wider_window
from ptyrecon.workflows.search.rival_geometry import defocus_with, rival_geometry
from ptyrecon.workflows.trials import run_trial, with_shifts, with_stage

log = logging.getLogger(__name__)

TRIAL_EPOCHS = 12
TILTED_TRIAL_EPOCHS = 28  # as a fit takes long to recover from straightening its slices
# The geometry is checked where so much of the signal is unexplained, or where the scan is too faint to say.
SUSPECT_UNEXPLAINED = 0.05


@dataclass(frozen=True)
class Outcome:
    """Of a trial, in plain values that can be sent to other ranks and stored."""

    losses: Losses = field(default_factory=list)
    explained: float = 0.0  # the gain over the mean frame
    evidence: Evidence = field(default_factory=Evidence)
    is_possible: bool = True  # false if the scan or the design has no place for the change
    direct: list[Remedy] = field(default_factory=list)  # of the unchanged design: what shows without a fit


def _one_stage(design: DesignValues, change: Change) -> DesignValues:
    """All that the design's stages refine, at once. What differs between its engines is not on trial."""
    stages = [stage for stage in design.train_conf.stages if stage.epochs] or design.train_conf.stages
    stage = Stage(
        engine=change.get(ENGINE, "gradient"),
        epochs=change.get(EPOCHS, TILTED_TRIAL_EPOCHS if design.refines("tilt") else TRIAL_EPOCHS),
        noise=stages[-1].noise,
        refine=tuple(sorted({name for stage in stages for name in stage.refined})),
        regularize=stages[-1].regularize,
    )
    return with_stage(design, stage)


class Bench:
    def __init__(
        self, inputs: Inputs, found: frozenset[str], frames: int, device: torch.device, stop: StopRequest
    ) -> None:
        """`found` names the values of the design that were `auto`. Nothing is read until it is needed."""
        self.inputs = inputs
        self.found = found
        self._size = frames
        self._device = device
        self._stop = stop

    @cached_property
    def _frames(self) -> np.ndarray:
        return telling_frames(self.inputs.source, self._size)

    @cached_property
    def _scan(self) -> Scan:
        return load_alone(self.inputs.source.only(self._frames))

    @cached_property
    def noise(self) -> NoiseLevel:
        return noise_of(self.inputs.source.only(self._frames), self._scan)

    def _opened(self, change: Change) -> tuple[Inputs, Scan]:
        """The patch under the changed design."""
        before = self.inputs.loaded.design
        design = changed(before, change)
        inputs = replace(self.inputs, loaded=replace(self.inputs.loaded, design=design))
        is_same_scan = (design.data, design.geometry) == (before.data, before.geometry)
        if is_same_scan and design.model.detector == before.model.detector:
            check_model(design, inputs.source)
        else:
            inputs = open_inputs(inputs.loaded)
        patch = inputs.source.only(self._frames)
        design = _one_stage(design, change)
        scan = (
            self._scan
            if patch.cleaning.saturation == self.inputs.source.cleaning.saturation
            else load_alone(patch)
        )
        inputs = replace(inputs, loaded=replace(inputs.loaded, design=design), source=patch)
        return inputs, with_shifts(scan, design, patch)

    def direct_remedies(self, evidence: Evidence) -> list[Remedy]:
        """Those that the frames call for by themselves."""
        data = self.inputs.loaded.design.data
        remedies = []
        if data and data.saturation is None and (level := find_saturation(self.inputs.source)):
            remedies.append(Remedy("saturation", {"data.saturation": level}, DIRECT))
        is_suspect = evidence.is_faint or evidence.unexplained > SUSPECT_UNEXPLAINED
        if is_suspect and (change := rival_geometry(self.inputs, self.found, self._stop)):
            remedies.append(Remedy("geometry", change, DIRECT))
        if evidence.is_loose and needs_wider_window(self.inputs.loaded.design, evidence):
            with suppress(InputError):  # the scan may have no place for it
                defocus = defocus_with(WIDER_WINDOW, self.inputs, self.found, self._stop)
                remedies.append(Remedy("oversample", WIDER_WINDOW | defocus, DIRECT))
        return remedies

    def run(self, change: Change) -> Outcome:
        try:
            inputs, scan = self._opened(change)
            trial = run_trial(inputs, scan, self.noise, self._stop, self._device)
        except InputError as refusal:
            log.debug("No trial of %s: %s", change, refusal)
            return Outcome(is_possible=False)
        if not trial.losses:
            return Outcome()
        problem = trial.fitted.problem
        residuals = gather_residuals(problem).with_noise(self.noise)
        clues = gather_clues(problem)
        evidence = evidence_of(problem, trial.fitted.result(), residuals, clues, total_lean_px(problem))
        return Outcome(trial.losses, gain_of(trial.losses, trial.blank_losses).value, evidence)
