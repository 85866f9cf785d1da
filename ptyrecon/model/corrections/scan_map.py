"""Refines an affine map of the whole scan.

Single frames hardly feel such an error, because the object has formed to suit it, and a wrong defocus can
hide a wrong scale. So positions, object and the probe's curvature move together, by one Gauss-Newton step on
seven numbers: a strain of 2 x 2, and defocus and astigmatism.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from ptyrecon.model.problem import Problem
from ptyrecon.physics.optics import frequencies_per_m, image_slopes, power

STRAINS = 4
MIN_FRAMES = 36
NUDGE = 1e-3
# The pupil's phases are in units of this at its rim, so that a nudge acts about as one of strain does.
PUPIL_UNIT_RAD = 10.0
MAX_STRAIN = 0.02
# A warp that moves no frame by this much is not worth the blur of interpolation.
MIN_MOVE_PX = 0.05
# The number of standard errors at which half of a step is taken.
SIGNIFICANCE = 3.0
# Added to the counts under a root; the second is for frames that were scaled down.
FLOOR_COUNTS = 0.25
SCALED_FLOOR = 1e-12
# A residual counts up to this many times the model's amplitude, so that a stray count cannot dominate.
MAX_RESIDUAL_RATIO = 3
DIAGONAL_DAMPING = 1e-4
TINY_VARIANCE = 1e-30


def _pupil_phases_rad(spectrum: Tensor) -> Tensor:
    """(3, y, x) quadratic phases about the beam's axis, each of about `PUPIL_UNIT_RAD` at its rim."""
    weights = power(spectrum).sum(0)
    weights = weights / weights.sum()
    axes = [k.to(weights) for k in frequencies_per_m((spectrum.shape[1], spectrum.shape[2]), (1, 1))]
    y, x = torch.broadcast_tensors(*(k - (k * weights).sum() for k in axes))
    return PUPIL_UNIT_RAD * torch.stack([y * y, y * x, x * x]) / ((y * y + x * x) * weights).sum()


def _frame_equations(
    problem: Problem, row: Tensor, shared: dict[str, Tensor], fields: Tensor, phases_rad: Tensor
) -> tuple[Tensor, Tensor]:
    """One frame's JᵀJ and Jᵀr. `fields` is the transmission and its two slopes, (3, slices, y, x)."""
    batch = problem.batch(row)
    top, left = batch.corners[0].tolist()
    height, width = problem.model.canvas.window
    patch, *slopes = fields[..., top : top + height, left : left + width]
    batch = replace(batch, corners=torch.zeros_like(batch.corners))
    shift_y_px, shift_x_px = batch.own_values["positions"][0]
    from_centre_px = [
        (torch.arange(height, device=problem.device) - height // 2 - shift_y_px)[:, None],
        torch.arange(width, device=problem.device) - width // 2 - shift_x_px,
    ]
    floor = FLOOR_COUNTS if problem.scan.is_counts else SCALED_FLOOR

    def amplitudes(patch: Tensor, spectrum: Tensor) -> Tensor:
        ((_, expected),) = problem.kernel.expected_counts(
            shared | {"object": patch, "probe": spectrum}, batch
        )
        return (expected.flatten().double() + floor).sqrt()

    spectrum = shared["probe"]
    present = amplitudes(patch, spectrum)
    nudged = [
        amplitudes(patch - NUDGE * slope * offset_px, spectrum)
        for slope in slopes
        for offset_px in from_centre_px
    ]
    nudged += [amplitudes(patch, spectrum * (1 + 1j * NUDGE * phase_rad)) for phase_rad in phases_rad]
    jacobian = (torch.stack(nudged) - present) / NUDGE
    # The Poisson score, in the units of an amplitude; a square root of few counts would be biased.
    measured = problem.model.forward_model.detector.measured(batch).flatten()
    residual = ((measured + floor - present**2) / (2 * present)).clamp(max=MAX_RESIDUAL_RATIO * present + 1)
    return jacobian @ jacobian.T, jacobian @ residual


def _gauss_newton_step(problem: Problem, epoch: int, phases_rad: Tensor) -> Tensor | None:
    """The strains, then the multiples of `phases_rad`. None if the frames do not tell."""
    partition = problem.partition
    shared = problem.model.shared_values()
    fields = torch.stack([shared["object"], *image_slopes(shared["object"])])
    size = STRAINS + len(phases_rad)
    sums = torch.zeros(3, size, size, dtype=torch.float64, device=problem.device)
    rounds = partition.epoch_rounds(epoch)[: math.ceil(MIN_FRAMES / partition.global_batch_size)]
    for row in torch.cat(problem.own_rows(rounds)):
        normal, pull = _frame_equations(problem, row[None], shared, fields, phases_rad)
        sums += torch.stack([normal, pull.outer(pull), pull.diag()])
    normal, scatter, pull = problem.ranks.sum_(sums)
    if not (sums.isfinite().all() and normal.diagonal().min() > 0):
        return None
    inverse = torch.linalg.inv(normal + DIAGONAL_DAMPING * normal.diagonal().diag())
    step = inverse @ pull.diagonal()
    # The frames' disagreement gives the step's error, so noise moves nothing.
    signal = step[:STRAINS].square().sum()
    noise = (inverse @ scatter @ inverse).diagonal()[:STRAINS].mean()
    return step * signal / (signal + SIGNIFICANCE**2 * noise + TINY_VARIANCE)


def _warp_(image: Tensor, strain: Tensor, centre_px: Tensor) -> None:
    """Stretch a (slices, y, x, 2) object as the positions are: x → x + strain·(x - centre)."""
    sizes = centre_px.new_tensor(image.shape[1:3])
    grid_px = torch.stack(torch.meshgrid(*map(torch.arange, image.shape[1:3]), indexing="ij"), -1).to(image)
    source_px = (grid_px - centre_px) @ torch.linalg.inv(torch.eye(2).to(strain) + strain).T + centre_px
    grid = (2 * source_px / (sizes - 1) - 1).flip(-1).expand(len(image), -1, -1, -1)
    warped = grid_sample(
        image.movedim(-1, 1), grid, mode="bicubic", padding_mode="border", align_corners=True
    )
    image.copy_(warped.movedim(1, -1))


def refine_scan_map(
    problem: Problem, moves_px: Tensor, epoch: int, with_probe: bool, step_scale: float
) -> None:
    """On all ranks together. `moves_px` is the (all frames, 2) unknown of the positions."""
    model = problem.model
    phases_rad = _pupil_phases_rad(model.probe.as_complex)
    if not with_probe or problem.experiment.is_near:
        phases_rad = phases_rad[:0]
    step = _gauss_newton_step(problem, epoch, phases_rad)
    if step is None:
        return
    step *= step_scale
    step = (step / (step[:STRAINS].abs().max() / MAX_STRAIN).clamp(min=1)).to(problem.dtype)
    strain = step[:STRAINS].view(2, 2)

    training = problem.experiment.training_frames
    positions_px = torch.from_numpy((model.positions_m - model.canvas.origin_m) / model.canvas.pixel_m).to(
        step
    )
    centre_px = positions_px[training].mean(0)
    further_px = (positions_px - centre_px) @ strain.T
    if not further_px[training].abs().max() > MIN_MOVE_PX:
        return
    moves_px += further_px
    _warp_(model.object.value, strain, centre_px)
    model.probe.as_complex.mul_(torch.exp(1j * (step[STRAINS:, None, None] * phases_rad).sum(0)))
