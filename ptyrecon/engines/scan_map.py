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

MIN_FRAMES = 36
NUDGE = 1e-3
MAX_STRAIN = 0.02
# A warp that moves no frame by this much is not worth the blur of interpolation.
MIN_MOVE_PX = 0.05
# The number of standard errors at which half of a step is taken.
SIGNIFICANCE = 3.0


def _pupil_phases(spectrum: Tensor) -> Tensor:
    """(3, y, x) quadratic phases about the beam's axis, each of about 1 rad at its rim."""
    weights = power(spectrum).sum(0)
    weights = weights / weights.sum()
    axes = frequencies_per_m((spectrum.shape[1], spectrum.shape[2]), (1, 1))
    y, x = torch.broadcast_tensors(*(k.to(weights) - (k.to(weights) * weights).sum() for k in axes))
    return torch.stack([y * y, y * x, x * x]) / ((y * y + x * x) * weights).sum()


def _frame_equations(problem: Problem, row: Tensor, fields: Tensor, phases: Tensor) -> tuple[Tensor, Tensor]:
    """One frame's JᵀJ and Jᵀr. `fields` is the transmission and its two slopes, (3, slices, y, x)."""
    batch, spectrum = problem.batch(row), problem.model.probe.value
    (top, left), (height, width) = batch.corners[0].tolist(), problem.kernel.window
    patch, *slopes = fields[..., top : top + height, left : left + width]
    from_centre_px = [
        (torch.arange(size, device=problem.device) - size // 2 - shift_px).view(shape)
        for size, shift_px, shape in zip((height, width), batch.shifts_px[0], ((-1, 1), (1, -1)), strict=True)
    ]
    states = [(patch, spectrum)]
    states += [
        (patch - NUDGE * slope * offset_px, spectrum) for slope in slopes for offset_px in from_centre_px
    ]
    states += [(patch, spectrum * (1 + 10j * NUDGE * phase)) for phase in phases]
    batch = replace(batch, corners=torch.zeros_like(batch.corners))
    modelled = [next(problem.kernel.modelled(*state, [batch])) for state in states]
    floor = 0.25 if problem.scan.is_counts else 1e-12
    base, *nudged = ((model.flatten().double() + floor).sqrt() for model, _ in modelled)
    jacobian = (torch.stack(nudged) - base) / NUDGE
    # The Poisson score, in the units of an amplitude; a square root of few counts would be biased.
    residual = ((modelled[0][1].flatten() + floor - base**2) / (2 * base)).clamp(max=3 * base + 1)
    return jacobian @ jacobian.T, jacobian @ residual


def _warp_(split: Tensor, strain: Tensor, centre_px: Tensor) -> None:
    """Stretch a (slices, y, x, 2) object as the positions are: x → x + strain·(x - centre)."""
    sizes = centre_px.new_tensor(split.shape[1:3])
    grid_px = torch.stack(torch.meshgrid(*map(torch.arange, split.shape[1:3]), indexing="ij"), -1).to(split)
    source_px = (grid_px - centre_px) @ torch.linalg.inv(torch.eye(2).to(strain) + strain).T + centre_px
    grid = (2 * source_px / (sizes - 1) - 1).flip(-1).expand(len(split), -1, -1, -1)
    split.copy_(grid_sample(split.movedim(-1, 1), grid, "bicubic", "border", True).movedim(1, -1))


def refine_scan_map(problem: Problem, epoch: int, with_probe: bool, step_scale: float) -> bool:
    """On all ranks together. Returns whether the model changed."""
    model, partition = problem.model, problem.partition
    assert model.moves_px is not None
    transmission = model.object.transmission()
    fields = torch.stack([transmission, *image_slopes(transmission)])
    phases = _pupil_phases(model.probe.value)[
        : 3 if with_probe and problem.optics.near_distance_m is None else 0
    ]
    size = 4 + len(phases)
    sums = torch.zeros(3, size, size, dtype=torch.float64, device=problem.device)
    rounds = partition.epoch_rounds(epoch)[: math.ceil(MIN_FRAMES / partition.global_batch_size)]
    for row in torch.cat(problem.own_rows(rounds)):
        normal, pull = _frame_equations(problem, row[None], fields, phases)
        sums += torch.stack([normal, pull.outer(pull), pull.diag()])
    normal, scatter, pull = problem.ranks.sum_(sums)
    if not (sums.isfinite().all() and normal.diagonal().min() > 0):
        return False
    inverse = torch.linalg.inv(normal + 1e-4 * normal.diagonal().diag())
    step = inverse @ pull.diagonal()
    # The frames' disagreement gives the step's error, so noise moves nothing.
    signal, noise = step[:4].square().sum(), (inverse @ scatter @ inverse).diagonal()[:4].sum()
    step *= step_scale * signal / (signal + SIGNIFICANCE**2 * noise / 4 + 1e-30)
    step = (step / max(1, step[:4].abs().max() / MAX_STRAIN)).to(problem.dtype)
    positions_px = torch.from_numpy((model.positions_m - model.canvas.origin_m) / model.canvas.pixel_m).to(
        step
    )
    strain, centre_px = step[:4].view(2, 2), positions_px[problem.training_frames].mean(0)
    moves_px = (positions_px - centre_px) @ strain.T
    if not moves_px[problem.training_frames].abs().max() > MIN_MOVE_PX:
        return False
    model.moves_px += moves_px
    _warp_(model.object.split, strain, centre_px)
    model.probe.value.mul_(torch.exp(10j * (step[4:, None, None] * phases).sum(0)))
    return True
