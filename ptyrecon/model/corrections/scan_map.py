"""What a strain of the object under a frame does to that frame, and a step on the whole scan's affine map.

Single frames hardly feel a wrong map, because the object has formed to suit it, and a wrong defocus can hide
a wrong scale. So positions, object and the probe's curvature move together, by one Gauss-Newton step on seven
numbers: a strain of 2 x 2, and defocus and astigmatism. It reads the frames' residuals, which the noise of a
stochastic engine would bias, so those engines use `scan_warp` instead.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ptyrecon.kernels.reference import in_chunks
from ptyrecon.model.problem import Problem
from ptyrecon.model.sample import Sample
from ptyrecon.model.warping import pixel_grid
from ptyrecon.physics.batch import Batch
from ptyrecon.physics.optics import SLOPE_REACH_PX, frequencies_per_m, image_slopes, power

MIN_FRAMES = 36
SAMPLED_FRAMES = 11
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


def pupil_phases_rad(problem: Problem) -> Tensor:
    """(3, y, x) quadratic phases about the beam's axis; or none, if the probe cannot answer a strain."""
    weights = power(problem.model.probe.as_complex).sum(0).cpu()
    weights = weights / weights.sum()
    axes = [k.to(weights) for k in frequencies_per_m(problem.model.canvas.window, (1, 1))]
    y, x = torch.broadcast_tensors(*(k - (k * weights).sum() for k in axes))
    phases_rad = PUPIL_UNIT_RAD * torch.stack([y * y, y * x, x * x]) / ((y * y + x * x) * weights).sum()
    is_held = "probe" not in problem.stage.refine or problem.model.probe_is_hidden
    return (phases_rad[:0] if is_held or problem.experiment.is_near else phases_rad).to(problem.device)


def _floor_counts(problem: Problem) -> float:
    return FLOOR_COUNTS if problem.scan.is_counts else SCALED_FLOOR


def _strained(wider: Tensor, shifts_px: Tensor) -> Tensor:
    """(slices, 5, frames, y, x): windows as they are, and under a nudge of the strains yy, yx, xy and xx.

    `wider` is (slices, frames, y, x), with a border for the slopes. Strains are about the probe's centre.
    """
    inner = slice(SLOPE_REACH_PX, -SLOPE_REACH_PX)
    slopes = image_slopes(wider)[..., inner, inner].transpose(0, 1)  # (slices, 2, frames, y, x)
    windows = wider[:, None, :, inner, inner].repeat(1, 5, 1, 1, 1)
    for axis, size in enumerate(windows.shape[-2:]):
        from_centre_px = (
            torch.arange(-(size // 2), size - size // 2, device=wider.device) - shifts_px[:, axis, None]
        )
        windows[:, 1 + axis :: 2].addcmul_(slopes, from_centre_px.unsqueeze(2 - axis), value=-NUDGE)
    return windows


def _nudged(
    problem: Problem, batch: Batch, shared: dict[str, Tensor], phases_rad: Tensor
) -> tuple[Tensor, Tensor]:
    """The frames' flat amplitudes, and their (4 + phases, pixels) derivatives by strains and phases.

    The batch's corners are on the shared object.
    """
    height, width = problem.model.canvas.window
    border = SLOPE_REACH_PX
    corners = batch.corners.cpu()
    rows, columns = (
        (corners[:, axis, None] + torch.arange(-border, size + border)).clamp(0, side - 1).to(problem.device)
        for axis, (size, side) in enumerate(zip((height, width), shared["object"].shape[1:], strict=True))
    )
    wider = shared["object"][:, rows[:, :, None], columns[:, None]]
    windows = _strained(wider, batch.own_values["positions"])
    versions = windows.shape[1]

    # All those windows, one below the other, are the object of one batch.
    strip = {name: value for name, value in shared.items() if name != "origin"}
    strip["object"] = windows.flatten(1, 3)
    if "object_modes" in shared:
        modes = shared["object_modes"][:, :, rows[:, border:-border, None], columns[:, None, border:-border]]
        strip["object_modes"] = modes.flatten(2, 3).repeat(1, 1, versions, 1, 1)
    tops = height * torch.arange(versions * len(batch))
    in_strip = torch.stack([tops, torch.zeros_like(tops)], 1).to(problem.device)
    jobs = [(strip, replace(batch.repeated(versions), corners=in_strip))]
    for spectrum in shared["probe"] * (1 + 1j * NUDGE * phases_rad[:, None]):
        jobs.append((strip | {"probe": spectrum}, replace(batch, corners=in_strip[: len(batch)])))

    expected = torch.cat([counts for job in jobs for _, counts in problem.kernel.expected_counts(*job)])
    amplitudes = expected.view(versions + len(phases_rad), -1).double().add_(_floor_counts(problem)).sqrt_()
    return amplitudes[0], (amplitudes[1:] - amplitudes[0]) / NUDGE


def strain_stiffness(problem: Problem, phases_rad: Tensor) -> Tensor:
    """A typical frame's curvature of the loss, by the strains yy, yx, xy and xx, and then by the phases.

    It is on the host.
    """
    sample = Sample(problem.model, SAMPLED_FRAMES)
    parts = in_chunks(sample.batch, sample.shared, problem.kernel.setup)
    jacobians = (_nudged(problem, part, sample.shared, phases_rad)[1] for part in parts)
    squares = torch.stack([(jacobian @ jacobian.T).cpu() for jacobian in jacobians])
    return 2 * squares.sum(0) / len(sample.batch)


def _gauss_newton_step(problem: Problem, epoch: int, strains: Tensor, phases_rad: Tensor) -> Tensor | None:
    """The multiples of the (strains, 4), then those of `phases_rad`. None if the frames do not tell."""
    partition = problem.partition
    shared = problem.model.shared_values()
    floor = _floor_counts(problem)
    size = len(strains) + len(phases_rad)
    sums = torch.zeros(3, size, size, dtype=torch.float64, device=problem.device)
    rounds = partition.epoch_rounds(epoch)[: math.ceil(MIN_FRAMES / partition.global_batch_size)]
    for row in torch.cat(problem.own_rows(rounds)):
        batch = problem.batch(row[None])
        present, jacobian = _nudged(problem, batch.on_object_of(shared), shared, phases_rad)
        jacobian = torch.cat([strains.double() @ jacobian[:4], jacobian[4:]])
        expected = (present**2 - floor).view_as(batch.counts).to(problem.dtype)
        measured = problem.model.forward_model.detector.measured(batch, expected).flatten()
        # The Poisson score, in the units of an amplitude; a square root of few counts would be biased.
        residual = ((measured + floor - present**2) / (2 * present)).clamp(
            max=MAX_RESIDUAL_RATIO * present + 1
        )
        pull = jacobian @ residual
        sums += torch.stack([jacobian @ jacobian.T, pull.outer(pull), pull.diag()])
    normal, scatter, pull = problem.ranks.sum_(sums)
    if not (sums.isfinite().all() and normal.diagonal().min() > 0):
        return None
    inverse = torch.linalg.inv(normal + DIAGONAL_DAMPING * normal.diagonal().diag())
    step = inverse @ pull.diagonal()
    # The frames' disagreement gives the step's error, so noise moves nothing.
    signal = step[: len(strains)].square().sum()
    noise = (inverse @ scatter @ inverse).diagonal()[: len(strains)].mean()
    return step * signal / (signal + SIGNIFICANCE**2 * noise + TINY_VARIANCE)


def refine_scan_map(problem: Problem, epoch: int, step_scale: float) -> None:
    """On all ranks together. Unless the positions are refined, the map is an even stretch."""
    model = problem.model
    strains = torch.eye(4) if "positions" in problem.stage.refine else torch.eye(2).view(1, 4)
    strains = strains.to(problem.device, problem.dtype)
    phases_rad = pupil_phases_rad(problem)
    step = _gauss_newton_step(problem, epoch, strains, phases_rad)
    if step is None:
        return
    step *= step_scale
    step = (step / (step[: len(strains)].abs().max() / MAX_STRAIN).clamp(min=1)).to(problem.dtype)
    strain = (step[: len(strains)] @ strains).view(2, 2)

    training = problem.experiment.training_frames
    all_px = model.centres_px()
    centre_px = all_px[training].mean(0)
    moves_px = (all_px - centre_px) @ strain.T
    if not moves_px[training].abs().max() > MIN_MOVE_PX:
        return
    offset_px = model.move_scan_(moves_px, problem.stage.refine)
    grid_px = pixel_grid(model.territory.own, strain) - offset_px
    model.warp_object_(
        (grid_px - centre_px) @ torch.linalg.inv(torch.eye(2).to(strain) + strain).T + centre_px
    )
    model.turn_pupil_(torch.tensordot(step[len(strains) :], phases_rad, 1))
