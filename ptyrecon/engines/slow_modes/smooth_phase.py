"""One Gauss-Newton step on the slowest variations of the phase, which are splines on a coarse grid.

A frame feels such a variation only as a slope, which deflects the beam, and more faintly as a curvature.
Ordinary steps spread that knowledge from frame to frame, too slowly to cross a wide scan. Where each frame
has a shift of the beam, the shifts move along and take the slopes back, so that only the curvature is felt.
"""

import math
from collections.abc import Sequence

import numpy as np
import scipy
import torch
from torch import Tensor

from ptyrecon.engines.slow_modes.splines import Splines
from ptyrecon.model.corrections.beam_shift import BeamShift
from ptyrecon.model.curvature import NUDGE, Sample
from ptyrecon.model.light import probe_offsets_px, probe_radius_px, seen_by_probe
from ptyrecon.model.problem import Problem
from ptyrecon.physics.batch import Gradients
from ptyrecon.physics.noise import NOISE_MODELS

KNOT_SPACING_RADII = 3.0  # RMS radii of the probe. Ordinary steps find what is shorter
# Holds the splines that few frames see, as a share of a well-seen one's curvature.
OUTSIDE_STIFFNESS = 1e-3
LEAST_WANDER_PX = 0.005
# The derivatives along y and x that a frame feels.
SLOPES = ((1, 0), (0, 1))
CURVATURES = ((2, 0), (1, 1), (0, 2))


def _frame_stiffness(problem: Problem, orders: Sequence[tuple[int, int]], passed: Tensor) -> np.ndarray:
    """(orders, orders): the curvature by those derivatives, for each count that a frame has `passed`."""
    model = problem.model
    sample = Sample(problem)
    y, x = probe_offsets_px(model)[1]
    nudge = NUDGE / probe_radius_px(model) ** sum(orders[0])
    nudged = []
    for of_y, of_x in orders:
        phase_rad = nudge * y**of_y * x**of_x / math.factorial(max(of_y, of_x))
        probe = model.probe.waves() * torch.exp(1j * phase_rad.to(problem.dtype))
        nudged.append(sample.amplitudes({"probe": torch.fft.fft2(probe, norm="ortho")}))
    stiffness = sample.curvature(torch.stack(nudged) - sample.amplitudes(), nudge)
    return (stiffness / passed[sample.frames].mean()).cpu().numpy()


def _curvature(
    problem: Problem, splines: Splines, places_px: np.ndarray, orders: Sequence[tuple[int, int]]
) -> "scipy.sparse.sparray":
    """(splines, splines), summed over the training frames."""
    training = problem.partition.training
    passed = seen_by_probe(problem.model, problem.model.object.passed_share()[None])[:, 0].clamp(min=0)
    stiffness = _frame_stiffness(problem, orders, passed)
    felt = scipy.sparse.vstack([splines.derivatives(places_px[training], each) for each in orders])
    weights = scipy.sparse.kron(stiffness, scipy.sparse.diags(passed.cpu().numpy()[training]))
    curvature = felt.T @ (weights @ felt)
    return curvature + OUTSIDE_STIFFNESS * curvature.diagonal().max() * splines.roughness()


def _gradients(problem: Problem, has_shifts: bool) -> tuple[Tensor, np.ndarray]:
    """This rank's share of that by the (y, x) phase; and that by the (all frames, 2) shifts, if any."""
    by_object = torch.zeros_like(problem.model.object.value)
    by_row = problem.experiment.zeros(len(problem.scan.frames), 2)
    gradients = Gradients(
        {"object": torch.view_as_complex(by_object)}, {"beam_shift": by_row} if has_shifts else {}
    )
    batches = map(problem.batch, problem.own_rows(problem.partition.fitted_lanes, problem.rounds_per_batch))
    problem.fit_counts(batches, NOISE_MODELS[problem.scan.auto_noise], gradients)
    by_shift = np.zeros((problem.experiment.num_frames, 2))
    by_shift[problem.scan.frames] = by_row.cpu().numpy()
    return problem.model.object.by_phase(by_object)[0].double(), problem.ranks.summed(by_shift)


class _Shifts:
    """The beam's shifts, as they follow the splines. Flat arrays have all frames' y, and then their x."""

    def __init__(
        self, problem: Problem, correction: BeamShift, splines: Splines, places_px: np.ndarray
    ) -> None:
        self._correction = correction
        # A slope moves the pattern by itself times the frame's side over 2π.
        sides_px = problem.experiment.source.optics.padded_shape
        by_axis = [
            -side / (2 * math.pi) * splines.derivatives(places_px, each)
            for side, each in zip(sides_px, SLOPES, strict=True)
        ]
        self._of_splines = scipy.sparse.vstack(by_axis).tocsr()  # (flat, splines)
        training = problem.partition.training
        self._fitted = np.concatenate([training, training + len(places_px)])
        self._of_fitted = self._of_splines[self._fitted]
        self._wander_px = self._flat((correction.value.cpu() - correction.descan_px()).numpy())
        # Where the frames cannot tell, the shifts are taken to be small: Gaussian, with their present spread.
        self._prior = problem.scan.count_size / (
            2 * max(np.square(self._wander_px).mean(), LEAST_WANDER_PX**2)
        )

    def _flat(self, by_frame: np.ndarray) -> np.ndarray:
        return by_frame.T.ravel()[self._fitted]

    def gradient(self, by_shift: np.ndarray) -> np.ndarray:
        return self._of_fitted.T @ (self._flat(by_shift) + self._prior * self._wander_px)

    def curvature(self) -> "scipy.sparse.sparray":
        return self._prior * self._of_fitted.T @ self._of_fitted

    def gauge(self) -> np.ndarray:
        """(splines, fields): a step must be normal to these, or it would leave the shifts' gauge."""
        return self._of_fitted.T @ np.transpose(
            [self._flat(each) for each in self._correction.hidden_shifts.numpy()]
        )

    def follow_(self, step: np.ndarray) -> None:
        value = self._correction.value
        value += torch.from_numpy((self._of_splines @ step).reshape(2, -1).T).to(value)


def _solved(curvature: "scipy.sparse.sparray", gradient: np.ndarray, gauge: np.ndarray) -> np.ndarray:
    """The Newton step, among those that are normal to the (splines, fields) gauge."""
    from scipy.sparse.linalg import splu  # which is slow to import

    factors = splu(curvature.tocsc())
    step = -factors.solve(gradient)
    along_gauge = factors.solve(gauge)
    return step - along_gauge @ np.linalg.pinv(gauge.T @ along_gauge, 1e-9, hermitian=True) @ (gauge.T @ step)


def step_smooth_phase_(problem: Problem, step_scale: float) -> None:
    """On all ranks together."""
    model = problem.model
    radius_px = probe_radius_px(model)
    if not 0 < radius_px < math.inf:
        return  # a blown-up state, which is the guard's business
    splines = Splines(model.canvas.shape, KNOT_SPACING_RADII * radius_px)
    corners, fractions_px = model.located(torch.arange(problem.experiment.num_frames, device=problem.device))
    places_px = (corners + fractions_px + probe_offsets_px(model)[0]).cpu().numpy()
    if not np.isfinite(places_px).all():
        return
    correction = model.unknowns(problem.stage.refine).get("beam_shift")
    shifts = _Shifts(problem, correction, splines, places_px) if isinstance(correction, BeamShift) else None

    by_phase, by_shift = _gradients(problem, shifts is not None)
    on_rows, on_columns = map(splines.on_pixels, model.territory.pixels(by_phase), (0, 1))
    gradient = problem.ranks.sum_(on_rows.T @ by_phase @ on_columns).flatten().cpu().numpy()
    curvature = _curvature(problem, splines, places_px, CURVATURES if shifts else SLOPES)
    gauge = np.zeros((splines.count, 0))
    if shifts:
        gradient = gradient + shifts.gradient(by_shift)
        curvature = curvature + shifts.curvature()
        gauge = shifts.gauge()
    if not (np.isfinite(gradient).all() and 0 < curvature.diagonal().min() < math.inf):
        return

    step = step_scale * _solved(curvature, gradient, gauge)
    phase_rad = on_rows @ torch.from_numpy(step).to(on_rows).view(splines.shape) @ on_columns.T
    phase_rad -= model.territory.total(phase_rad.sum()) / model.territory.canvas.area_px
    model.object.turn_((phase_rad / model.slices).to(problem.dtype)[None])
    model.object.move_to_(model.object.transmission())  # which brings a potential back to its bound
    if shifts:
        shifts.follow_(step)
