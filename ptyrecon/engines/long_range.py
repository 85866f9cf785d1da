"""Brings the slowest variations of the phase to their optimum on a wide scan.

A frame feels such a variation only as a slope, which deflects the beam. Ordinary steps spread that knowledge
from frame to frame, too slowly to cross a wide scan. One Newton step on a coarse grid of splines does it at
once, as the loss's curvature is then known: that of the slope, summed over the frames.
"""

import math

import numpy as np
import scipy
import torch
from torch import Tensor

from ptyrecon.design.stages import Stage
from ptyrecon.model.auto_scaled import SAMPLED_FRAMES, amplitudes
from ptyrecon.model.light import probe_offsets_px, probe_radius_px, seen_by_probe
from ptyrecon.model.problem import Problem
from ptyrecon.model.sample import Sample
from ptyrecon.physics.batch import Gradients
from ptyrecon.physics.noise import NOISE_MODELS

# Both are in RMS radii of the probe.
MIN_SCAN_RADII = 20
KNOT_SPACING_RADII = 6.0
# A step costs a pass over the frames, so it follows only a few epochs: at these shares of the stage.
AT_SHARES = (0.3, 0.5, 0.7, 0.8, 0.9)
NUDGE_RAD = 0.01
# Holds the splines that few frames see, as a share of a typical one's curvature.
OUTSIDE_STIFFNESS = 1e-3


class Splines:
    """Quadratic B-splines on evenly spaced knots along one axis."""

    def __init__(self, side_px: int, spacing_px: float) -> None:
        self._spacing_px = spacing_px
        self.count = int(side_px / spacing_px) + 3

    def at(self, places_px: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each (places, 3): the splines that reach each place, their values, and their slopes."""
        first, part = np.divmod(places_px / self._spacing_px, 1)
        values = np.stack([(1 - part) ** 2 / 2, 0.75 - (part - 0.5) ** 2, part**2 / 2], 1)
        slopes = np.stack([part - 1, 1 - 2 * part, part], 1) / self._spacing_px
        return first.astype(int)[:, None] + np.arange(3), values, slopes

    def on_pixels(self, pixels: Tensor) -> Tensor:
        """(pixels, splines), in float64."""
        splines, values, _ = self.at(pixels.cpu().numpy())
        matrix = np.zeros((len(pixels), self.count))
        np.put_along_axis(matrix, splines, values, 1)
        return torch.from_numpy(matrix).to(pixels.device)

    def differences(self) -> "scipy.sparse.sparray":
        return scipy.sparse.csr_array(np.diff(np.eye(self.count), axis=0))


def _slope_stiffness(problem: Problem, radius_px: float, transmitted: Tensor) -> list[float]:
    """The loss's curvature by a slope along y and along x, for a frame that loses no light."""
    model = problem.model
    sample = Sample(model, SAMPLED_FRAMES)
    shared = sample.shared
    batch = sample.batch
    plain = amplitudes(problem, shared, batch)
    nudge = NUDGE_RAD / radius_px
    stiffness = []
    for offsets_px in probe_offsets_px(model)[1]:
        probe = model.probe.waves() * torch.exp(1j * nudge * offsets_px.to(problem.dtype))
        nudged = amplitudes(problem, shared | {"probe": torch.fft.fft2(probe, norm="ortho")}, batch)
        stiffness.append(
            float(2 * ((nudged - plain) / nudge).square().sum() / transmitted[sample.frames].sum())
        )
    return stiffness


def _curvature(
    problem: Problem, along_y: Splines, along_x: Splines, radius_px: float
) -> "scipy.sparse.sparray":
    """(splines, splines), with y as the slow index."""
    model = problem.model
    training = problem.experiment.training_frames
    corners, fractions_px = model.located(training)
    y_px, x_px = (corners + fractions_px + probe_offsets_px(model)[0]).cpu().numpy().T
    rows, values_y, slopes_y = along_y.at(y_px)
    columns, values_x, slopes_x = along_x.at(x_px)
    splines = (rows[:, :, None] * along_x.count + columns[:, None]).ravel()
    frames = np.arange(len(training)).repeat(9)
    size = along_y.count * along_x.count
    transmitted = seen_by_probe(model, model.object.passed_share()[None])[:, 0]
    weights = transmitted[training].clamp(min=0).sqrt().cpu().numpy()[:, None, None]

    curvature = scipy.sparse.csr_array((size, size))
    factors = ((slopes_y, values_x), (values_y, slopes_x))
    for (of_y, of_x), stiffness in zip(
        factors, _slope_stiffness(problem, radius_px, transmitted), strict=True
    ):
        entries = (weights * of_y[:, :, None] * of_x[:, None]).ravel()
        slopes = scipy.sparse.csr_array((entries, (frames, splines)), (len(training), size))
        curvature += stiffness * slopes.T @ slopes
    steps = scipy.sparse.vstack(
        [
            scipy.sparse.kron(along_y.differences(), scipy.sparse.eye(along_x.count)),
            scipy.sparse.kron(scipy.sparse.eye(along_y.count), along_x.differences()),
        ]
    )
    # The frames do not see a constant, so one spline is held.
    first = scipy.sparse.csr_array(([1.0], ([0], [0])), (size, size))
    return curvature + OUTSIDE_STIFFNESS * curvature.diagonal().max() * (steps.T @ steps + first)


def _by_phase(problem: Problem) -> Tensor:
    """(y, x) on the territory: this rank's share of the training frames' gradient by the summed phase."""
    by_object = torch.zeros_like(problem.model.object.value)
    batches = map(problem.batch, problem.own_rows(problem.partition.fitted_lanes, problem.rounds_per_batch))
    gradients = Gradients({"object": torch.view_as_complex(by_object)})
    problem.fit_counts(batches, NOISE_MODELS[problem.scan.auto_noise], gradients)
    return problem.model.object.by_phase(by_object)[0].double()


def is_due(stage: Stage, epochs_done: int) -> bool:
    return any(epochs_done == round(share * stage.epochs) for share in AT_SHARES)


def step_long_range_(problem: Problem, step_scale: float) -> None:
    """On all ranks together. It leaves a narrow scan alone."""
    model = problem.model
    radius_px = probe_radius_px(model)
    scan_px = max(np.subtract(model.canvas.shape, model.canvas.window))
    if not 0 < MIN_SCAN_RADII * radius_px < scan_px:  # nor does a blown-up state pass
        return
    along_y, along_x = (Splines(side, KNOT_SPACING_RADII * radius_px) for side in model.canvas.shape)
    by_phase = _by_phase(problem)
    rows, columns = model.territory.pixels(by_phase)
    on_rows = along_y.on_pixels(rows)
    on_columns = along_x.on_pixels(columns)
    gradient = problem.ranks.sum_(on_rows.T @ by_phase @ on_columns)
    curvature = _curvature(problem, along_y, along_x, radius_px)
    if not (gradient.isfinite().all() and math.isfinite(curvature.sum())):
        return
    from scipy.sparse.linalg import spsolve  # which is slow to import

    step = spsolve(curvature.tocsc(), gradient.flatten().cpu().numpy())
    phase_rad = on_rows @ torch.from_numpy(step).to(gradient).view_as(gradient) @ on_columns.T
    phase_rad -= model.territory.total(phase_rad.sum()) / model.territory.canvas.area_px
    model.object.turn_((-step_scale / model.slices * phase_rad).to(problem.dtype)[None])
