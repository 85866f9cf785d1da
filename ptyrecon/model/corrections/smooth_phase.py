"""Moves smooth phase between the object and the beam's shifts.

A slope in the object's phase moves a frame's pattern just as a shift of the beam does. Once each frame has a
shift of its own, the frames feel a smooth phase only through its curvature, too weakly for ordinary steps.
So object and shifts move together, by one Gauss-Newton step on the amplitudes of some long cosine waves.
"""

import math

import torch
from torch import Tensor

from ptyrecon.cluster.boxes import Box
from ptyrecon.model.auto_scaled import SAMPLED_FRAMES, amplitudes
from ptyrecon.model.light import probe_offsets_px, probe_radius_px
from ptyrecon.model.problem import Problem
from ptyrecon.model.sample import Sample
from ptyrecon.physics.batch import Gradients
from ptyrecon.physics.noise import NOISE_MODELS

# The shortest wave, in RMS radii of the probe. Ordinary steps find the shorter ones.
SHORTEST_WAVE_RADII = 4.0
MAX_WAVES_A_SIDE = 32
# Beyond the scan nothing holds the waves, so their curvature counts this much there too.
OUTSIDE_STIFFNESS = 0.01
# Holds the step to what the shifts' gauge allows, as a multiple of the stiffest wave.
GAUGE_STIFFNESS = 1e3
NUDGE_RAD = 0.01
LEAST_WANDER_PX = 0.005
MAX_PHASE_RAD = 3.0  # below π, so that it cannot wrap
FRAMES_PER_BLOCK = 2048


class CosineWaves:
    """Products of cosines along y and x that span the canvas, with their derivatives. All is in float64."""

    def __init__(self, shape: tuple[int, int], own: Box, shortest_px: float, device: torch.device) -> None:
        """Its images are those of the `own` part of the canvas."""
        self._own = own
        counts = [min(MAX_WAVES_A_SIDE, math.ceil(2 * side / shortest_px) + 1) for side in shape]
        self._rad_per_px = [
            torch.arange(count, dtype=torch.float64, device=device) * math.pi / side
            for count, side in zip(counts, shape, strict=True)
        ]

    def _along(self, axis: int, places_px: Tensor, order: int = 0) -> Tensor:
        """(places, waves along that axis)."""
        rad_per_px = self._rad_per_px[axis]
        return rad_per_px**order * torch.cos(places_px[:, None] * rad_per_px + order * math.pi / 2)

    def _on_pixels(self) -> list[Tensor]:
        return [
            self._along(axis, torch.arange(self._own[axis], self._own[axis + 2]).to(self._rad_per_px[0]))
            for axis in (0, 1)
        ]

    def derivatives(self, places_px: Tensor, orders: list[tuple[int, int]]) -> Tensor:
        """(places, orders, waves), for (places, 2) and for orders of derivative along y and x."""
        y, x = places_px.T
        products = [
            self._along(0, y, of_y)[:, :, None] * self._along(1, x, of_x)[:, None] for of_y, of_x in orders
        ]
        return torch.stack(products, 1).flatten(2)

    def image(self, amplitudes: Tensor) -> Tensor:
        along_y, along_x = self._on_pixels()
        return along_y @ amplitudes.view(along_y.shape[1], -1) @ along_x.T

    def overlaps(self, image: Tensor) -> Tensor:
        """The transpose of `image`."""
        along_y, along_x = self._on_pixels()
        return (along_y.T @ image.double() @ along_x).flatten()

    def mean_squared_curvature(self) -> Tensor:
        along_y, along_x = self._rad_per_px
        return (along_y[:, None] ** 2 + along_x**2).square().flatten() / 4


def _frame_stiffness(problem: Problem, offsets_px: Tensor, radius_px: float) -> Tensor:
    """(3, 3): a typical frame's curvature of the loss, by the phase's derivatives yy, yx and xx."""
    model = problem.model
    sample = Sample(model, SAMPLED_FRAMES)
    shared = sample.shared
    batch = sample.batch
    y, x = offsets_px
    nudge = NUDGE_RAD / radius_px**2
    nudged = []
    for bowl in (y * y / 2, y * x, x * x / 2):
        probe = model.probe.waves() * torch.exp(1j * nudge * bowl.to(problem.dtype))
        nudged.append(amplitudes(problem, shared | {"probe": torch.fft.fft2(probe, norm="ortho")}, batch))
    jacobian = (torch.stack(nudged) - amplitudes(problem, shared, batch)).double() / nudge
    return 2 * jacobian @ jacobian.T / len(batch)


def _gradients(problem: Problem, name: str) -> tuple[Tensor, Tensor]:
    """This rank's shares of the gradients: by the (y, x) phase, and by the (all frames, 2) shifts."""
    model = problem.model
    by_object = torch.zeros_like(model.object.value)
    by_row = problem.experiment.zeros(len(problem.scan.frames), 2)
    gradients = Gradients({"object": torch.view_as_complex(by_object)}, {name: by_row})
    noise = NOISE_MODELS[problem.scan.auto_noise]
    batches = map(problem.batch, problem.own_rows(problem.partition.fitted_lanes, problem.rounds_per_batch))
    problem.fit_counts(batches, noise, gradients)
    by_shift = problem.experiment.zeros(problem.experiment.num_frames, 2)
    by_shift[problem.experiment.own_frames] = by_row
    return model.object.by_phase(by_object)[0], by_shift.double()


def trade_smooth_phase(
    problem: Problem, name: str, wander_px: Tensor, gauge: Tensor, step_scale: float
) -> None:
    """On all ranks together. `name` is the shifts', and `wander_px` is what they hold beyond the descan.

    `gauge` is (fields, all frames, 2), the shifts that the step must leave alone.
    """
    model = problem.model
    training = problem.experiment.training_frames
    centre_px, offsets_px = probe_offsets_px(model)
    radius_px = probe_radius_px(model)
    if not (math.isfinite(radius_px) and radius_px > 0):
        return  # a blown-up state, which is the guard's business
    corners, fractions_px = model.located(torch.arange(len(wander_px), device=problem.device))
    places_px = corners + fractions_px + centre_px  # (all frames, 2)
    waves = CosineWaves(
        model.canvas.shape, model.territory.own, SHORTEST_WAVE_RADII * radius_px, problem.device
    )
    # A slope moves the pattern by itself times the frame's side over 2π, which the shifts then take back.
    shift_per_slope = -centre_px.new_tensor(problem.experiment.source.optics.padded_shape)[:, None] / (
        2 * math.pi
    )

    def shifts_of_waves(frames: Tensor) -> Tensor:
        return shift_per_slope * waves.derivatives(places_px[frames], [(1, 0), (0, 1)])

    # Where the frames cannot tell, the shifts are taken to be small: Gaussian, with their present spread.
    wander_px = wander_px.double()
    prior = problem.scan.count_size / (2 * wander_px[training].square().mean().clamp(min=LEAST_WANDER_PX**2))
    stiffness = _frame_stiffness(problem, offsets_px, radius_px)
    by_phase, by_shift = _gradients(problem, name)
    gradient = waves.overlaps(by_phase)
    normal = gradient.new_zeros(len(gradient), len(gradient))
    gauge_overlaps = gradient.new_zeros(len(gauge), len(gradient))
    own_training = training[torch.isin(training, problem.experiment.own_frames)]
    for frames in own_training.split(FRAMES_PER_BLOCK):
        shifts = shifts_of_waves(frames).flatten(0, 1)  # (frames · 2, waves)
        curvatures = waves.derivatives(places_px[frames], [(2, 0), (1, 1), (0, 2)])
        gradient += (by_shift[frames] + prior * wander_px[frames]).flatten() @ shifts
        normal += (
            curvatures.flatten(0, 1).T @ (stiffness @ curvatures).flatten(0, 1) + prior * shifts.T @ shifts
        )
        gauge_overlaps += gauge[:, frames].flatten(1) @ shifts
    for own in (gradient, normal, gauge_overlaps):
        problem.ranks.sum_(own)

    normal += (OUTSIDE_STIFFNESS * len(training) * stiffness.trace() * waves.mean_squared_curvature()).diag()
    held = gauge_overlaps.T @ gauge_overlaps
    normal += GAUGE_STIFFNESS * normal.trace() / held.trace() * held
    step = torch.zeros_like(gradient)  # the first wave is a constant, which does nothing
    step[1:] = -step_scale * torch.linalg.solve_ex(normal[1:, 1:], gradient[1:]).result
    phase_rad = waves.image(step)
    if not step.isfinite().all():
        return
    share = (MAX_PHASE_RAD / model.territory.largest(phase_rad.abs().max())).clamp(max=1)
    turn = torch.exp(1j * (share * phase_rad / model.slices).to(problem.dtype))
    model.object.move_to_(model.object.transmission() * turn)
    for frames in torch.arange(len(wander_px), device=problem.device).split(FRAMES_PER_BLOCK):
        model.corrections[name].value[frames] += (shifts_of_waves(frames) @ (share * step)).to(problem.dtype)
