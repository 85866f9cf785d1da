"""Refines an affine map of the whole scan.

Single frames hardly feel such an error, because the object has formed to suit it, and a wrong defocus can
hide a wrong scale. So positions, object and the probe's curvature move together, by one Gauss-Newton step on
seven numbers: a strain of 2 x 2, and defocus and astigmatism.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ptyrecon.model.model import Model
from ptyrecon.model.problem import Problem
from ptyrecon.model.warping import pixel_grid
from ptyrecon.physics.optics import frequencies_per_m, image_slopes, power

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
    problem: Problem,
    row: Tensor,
    shared: dict[str, Tensor],
    fields: Tensor,
    strains: Tensor,
    phases_rad: Tensor,
) -> tuple[Tensor, Tensor]:
    """One frame's JᵀJ and Jᵀr. `fields` is the transmission and its two slopes, (3, slices, y, x)."""
    batch = problem.batch(row)
    top, left = batch.corners[0].tolist()
    height, width = problem.model.canvas.window
    patch, *slopes = fields[..., top : top + height, left : left + width]
    if "object_modes" in shared:
        departures = shared["object_modes"][:, :, top : top + height, left : left + width]
        shared = shared | {"object_modes": departures.contiguous()}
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
    by_entry = torch.stack([slope * offset_px for slope in slopes for offset_px in from_centre_px])
    changes = torch.tensordot(strains.flatten(1).to(patch.dtype), by_entry, 1)
    nudged = [amplitudes(patch - NUDGE * change, spectrum) for change in changes]
    nudged += [amplitudes(patch, spectrum * (1 + 1j * NUDGE * phase_rad)) for phase_rad in phases_rad]
    jacobian = (torch.stack(nudged) - present) / NUDGE
    # The Poisson score, in the units of an amplitude; a square root of few counts would be biased.
    expected = (present**2 - floor).view_as(batch.counts).to(problem.dtype)
    measured = problem.model.forward_model.detector.measured(batch, expected).flatten()
    residual = ((measured + floor - present**2) / (2 * present)).clamp(max=MAX_RESIDUAL_RATIO * present + 1)
    return jacobian @ jacobian.T, jacobian @ residual


def _gauss_newton_step(problem: Problem, epoch: int, strains: Tensor, phases_rad: Tensor) -> Tensor | None:
    """The multiples of the (strains, 2, 2), then those of `phases_rad`. None if the frames do not tell."""
    partition = problem.partition
    shared = problem.model.shared_values()
    fields = torch.stack([shared["object"], *image_slopes(shared["object"])])
    size = len(strains) + len(phases_rad)
    sums = torch.zeros(3, size, size, dtype=torch.float64, device=problem.device)
    rounds = partition.epoch_rounds(epoch)[: math.ceil(MIN_FRAMES / partition.global_batch_size)]
    for row in torch.cat(problem.own_rows(rounds)):
        normal, pull = _frame_equations(problem, row[None], shared, fields, strains, phases_rad)
        sums += torch.stack([normal, pull.outer(pull), pull.diag()])
    normal, scatter, pull = problem.ranks.sum_(sums)
    if not (sums.isfinite().all() and normal.diagonal().min() > 0):
        return None
    inverse = torch.linalg.inv(normal + DIAGONAL_DAMPING * normal.diagonal().diag())
    step = inverse @ pull.diagonal()
    # The frames' disagreement gives the step's error, so noise moves nothing.
    signal = step[: len(strains)].square().sum()
    noise = (inverse @ scatter @ inverse).diagonal()[: len(strains)].mean()
    return step * signal / (signal + SIGNIFICANCE**2 * noise + TINY_VARIANCE)


def _stretch_(model: Model, strain: Tensor, takes_scale: bool, takes_rest: bool) -> None:
    """Move the positions, and the object with them: x → x + strain·(x - centre)."""
    all_px = model.centres_px()
    centre_px = all_px[model.experiment.training_frames].mean(0)
    new_centre_px = centre_px
    stretch = torch.eye(2).to(strain) + strain
    wanted_px = (all_px - centre_px) @ stretch.T + centre_px
    if takes_scale:
        model.corrections["pixel_size"].value -= torch.linalg.det(stretch).log() / 2
    missing_px = wanted_px - model.centres_px()
    if takes_rest:
        model.corrections["positions"].value += missing_px
    else:  # the pixel's size scales the scan about another point
        new_centre_px = centre_px - missing_px.mean(0)
    grid_px = pixel_grid(model.canvas.shape, strain)
    model.warp_object_((grid_px - new_centre_px) @ torch.linalg.inv(stretch).T + centre_px)


def refine_scan_map(problem: Problem, epoch: int, with_probe: bool, step_scale: float) -> None:
    """On all ranks together. The pixel's size takes the scale, if it is refined, and the positions the rest."""
    model = problem.model
    takes_scale, takes_rest = (name in problem.stage.refine for name in ("pixel_size", "positions"))
    strains = torch.eye(4).view(4, 2, 2) if takes_rest else torch.eye(2)[None]
    strains = strains.to(problem.device, problem.dtype)
    phases_rad = _pupil_phases_rad(model.probe.as_complex)
    if not with_probe or problem.experiment.is_near:
        phases_rad = phases_rad[:0]
    step = _gauss_newton_step(problem, epoch, strains, phases_rad)
    if step is None:
        return
    step *= step_scale
    step = (step / (step[: len(strains)].abs().max() / MAX_STRAIN).clamp(min=1)).to(problem.dtype)
    strain = torch.tensordot(step[: len(strains)], strains, 1)

    scan_px = model.centres_px()[problem.experiment.training_frames]
    if not ((scan_px - scan_px.mean(0)) @ strain.T).abs().max() > MIN_MOVE_PX:
        return
    _stretch_(model, strain, takes_scale, takes_rest)
    model.probe.as_complex.mul_(torch.exp(1j * (step[len(strains) :, None, None] * phases_rad).sum(0)))
