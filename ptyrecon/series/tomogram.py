"""A tomography series' volume, and what its summary says of it. This is rank 0's work."""

import logging
from dataclasses import asdict, replace

import numpy as np

from ptyrecon.analysis.diagnostics.of_fit import is_poor
from ptyrecon.analysis.diagnostics.residuals import Residuals
from ptyrecon.analysis.series.alignment import Alignment
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.garbage import release_memory
from ptyrecon.io.files import naming
from ptyrecon.io.folder import JOINT_NAME, VOLUME_NAME
from ptyrecon.io.series_folder import SeriesFolder
from ptyrecon.io.series_summary import SeriesSummary
from ptyrecon.io.stack import open_stack
from ptyrecon.io.volume import writing_volume
from ptyrecon.messages import RunWarning
from ptyrecon.physics.angles import why_no_volume, widest_gap_deg
from ptyrecon.report.wording import gain_in_words
from ptyrecon.series.assembly import result_of
from ptyrecon.series.joint.fitting import Outcome
from ptyrecon.series.joint.layout import Layout
from ptyrecon.series.two_step import correlation_of_halves, write_volume

log = logging.getLogger(__name__)

# A gap among the angles is a wedge from so many degrees on, and from so many times their mean step.
MIN_WEDGE_DEG = 15
MIN_WEDGE_STEPS = 3
MAX_WEDGE_DEG = 75
MAX_CUT_SHARE = 0.05  # of the rows
MAX_CHI2_RATIO = 2
HARMLESS_UNEXPLAINED = 0.003  # of the signal: a change of about a twentieth in the specimen


def _limits(angles_deg: np.ndarray, radii_px: np.ndarray) -> list[RunWarning]:
    warnings = []
    gap_deg = widest_gap_deg(angles_deg)
    if gap_deg > MAX_WEDGE_DEG:
        message = (
            f"The angles span only {180 - gap_deg:.0f}°. The volume is distorted, and neither the axis' "
            "tilt nor the resolution can be trusted. Check series.angles."
        )
        warnings.append(RunWarning("narrow_angles", message, gap_deg))
    elif gap_deg > max(MIN_WEDGE_DEG, MIN_WEDGE_STEPS * 180 / len(angles_deg)):
        message = f"A wedge of {gap_deg:.0f}° has no scan, so the volume is blurred along it."
        warnings.append(RunWarning("missing_wedge", message, gap_deg))
    if (cut_share := float(np.isinf(radii_px).mean())) > MAX_CUT_SHARE:
        message = (
            f"In {cut_share:.0%} of the rows, no empty space was found on both sides of the specimen. "
            "There δ and β lack an unknown, smooth background. Scan a wider field, or state empty_space "
            "and add --overwrite."
        )
        warnings.append(RunWarning("specimen_cut", message, cut_share))
    return warnings


class Tomogram:
    def __init__(self, folder: SeriesFolder, summary: SeriesSummary, alignment: Alignment) -> None:
        """The stack has been written."""
        self._folder = folder
        self._summary = summary
        self._alignment = alignment
        self._entries = [entry for entry in summary.scans if entry.in_stack]
        self._angles_deg = np.array([entry.angle_deg for entry in self._entries], float)
        self._matching = np.setdiff1d(np.arange(len(self._entries)), list(alignment.doubts)).astype(int)
        self._wavelength_m = result_of(folder.run_of(self._entries[0].name)).wavelength_m

    def _do_without(self) -> None:
        cause = why_no_volume(self._angles_deg)
        cure = "Check series.angles, or add scans and --resume."
        if not cause:
            cause, cure = "δ and β need the wavelength", "State geometry.energy, and add --overwrite."
        message = f"There is a stack but no volume: {cause}. {cure}"
        self._summary.warnings.append(RunWarning("no_volume", message))
        with naming(self._folder.path / VOLUME_NAME):
            (self._folder.path / VOLUME_NAME).unlink(missing_ok=True)  # it would be of other scans

    def back_project(self, stop: StopRequest) -> bool:
        """Returns whether there is a volume. May raise Stopped."""
        radii_px = self._alignment.radii_px
        if radii_px is None or not self._wavelength_m:
            self._do_without()
            return False
        height, width = self._alignment.grid.shape
        log.info("Back-projecting %d x %d x %d voxels.", height, width, width)
        release_memory()
        with open_stack(self._folder.path) as stack:
            write_volume(self._folder.path, stack, self._matching, radii_px, self._wavelength_m, stop)
            release_memory()
            curve = asdict(correlation_of_halves(stack, self._matching, radii_px))
        del curve["is_pixel_limited"]
        self._summary.volume = {
            "method": "two_step",
            "shape": [height, width, width],
            "two_step_resolution_m": curve.pop("resolution_m"),
        }
        self._summary.fsc = curve
        self._summary.warnings += _limits(self._angles_deg[self._matching], radii_px)
        return True

    def prepare_joint(self, sectors: int, stop: StopRequest) -> Layout:
        """Writes the volume that it starts from. May raise Stopped."""
        radii_px = self._alignment.radii_px
        assert radii_px is not None and self._wavelength_m
        layout = Layout.of(self._folder, self._entries, self._alignment, sectors)
        folder = self._folder.path / JOINT_NAME
        with naming(folder):
            folder.mkdir(exist_ok=True)
        with open_stack(self._folder.path) as stack:
            unjudged = np.array(layout.names)[~layout.is_judged]
            scans = np.flatnonzero(np.isin([entry.name for entry in self._entries], unjudged))
            write_volume(folder, stack, scans, radii_px, self._wavelength_m, stop)
        return layout

    def do_without_joint(self, reason: str, cause: str) -> None:
        message = f"The volume is that of the separate scans, although {reason}: {cause}"
        self._summary.warnings.append(RunWarning("no_joint_fit", message))

    def _is_poor(self, residuals: Residuals) -> bool:
        """By itself, or beside the separate scans, which need not agree with each other."""
        separate_chi2 = max(1.0, float(np.median([entry.chi2 or 0.0 for entry in self._entries])))
        is_worse = residuals.chi2 > MAX_CHI2_RATIO * separate_chi2
        return is_poor(residuals) or (is_worse and residuals.unexplained > HARMLESS_UNEXPLAINED)

    def take(self, outcome: Outcome, layout: Layout, reason: str, is_asked_for: bool) -> Alignment | None:
        """If the joint fit is kept, it becomes the volume, and its alignment is returned."""
        summary = self._summary
        assert summary.volume and self._wavelength_m
        summary.volume |= {
            "joint_reason": reason,
            "joint_epochs": outcome.progress.epochs_done,
            "joint_gain": outcome.gain.value,
            "joint_gain_error": outcome.gain.error,
            "joint_chi2": outcome.residuals.chi2,
            "joint_train_s": outcome.progress.train_s,
        }
        log.info("With the joint fit, %s.", gain_in_words(outcome.gain.value, outcome.gain.error))
        if not (is_asked_for or outcome.gain.exceeds()):
            self.do_without_joint(reason, "a joint fit did not predict held-out pixels better.")
            return None

        grid = self._alignment.grid
        height, width = grid.shape
        exponent = outcome.volume.exponent_on((height, width, width))
        with writing_volume(self._folder.path, grid, self._wavelength_m, "joint") as volume:
            volume.put(slice(None), exponent.real, exponent.imag)
        summary.volume["method"] = "joint"
        if self._is_poor(outcome.residuals):
            message = (
                f"One volume and one probe miss {outcome.residuals.unexplained:.1%} of the frames' signal. "
                "Check the angles, and that specimen and beam have not changed. "
                "Compare with series.joint: false."
            )
            summary.warnings.append(RunWarning("poor_joint_fit", message, outcome.residuals.unexplained))
        moves_px = dict(zip(layout.names, outcome.shifts_px, strict=True))
        return replace(
            self._alignment,
            shifts_px=self._alignment.shifts_px
            + [moves_px.get(entry.name, (0, 0)) for entry in self._entries],
            tilt_rad=float(outcome.volume.tilt_rad),
            warnings=[],
        )
