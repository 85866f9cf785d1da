"""Finds slow errors of the positions, such as a drift, a creeping stage or a wrong scale.

The object forms to suit such an error, so each frame is only pulled a little, though all in a region the same
way. Here those pulls are summed over smooth warps, and positions, object and probe take one Newton step
together. Its curvature is only that of straining the object under each frame.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ptyrecon.cluster.boxes import Box
from ptyrecon.model.correction import JointMove
from ptyrecon.model.corrections.scan_map import pupil_phases_rad, refine_scan_map, strain_stiffness
from ptyrecon.model.light import probe_radius_px
from ptyrecon.model.polynomials import polynomial_image, polynomials
from ptyrecon.model.problem import Problem
from ptyrecon.model.warping import pixel_grid

MAX_DEGREE = 6
# The scan spans this many RMS radii of the probe for each degree. Ordinary steps find shorter errors.
RADII_PER_DEGREE = 2.0
FRAMES_PER_TERM = 8
MAX_STRAIN = 0.02  # RMS, in one step
FADING_SHARE = 0.5  # of the epochs with joint steps
# The object can also make up for a wrong scale, by a blur of its own, so the scale is softer than measured.
SCALE_GAIN = 2.0
# The prior: a slow error that ends with less than this RMS is noise, and is taken back.
QUIET_PX = 0.18
MAX_PULL_MEDIANS = 4  # so that a lost frame cannot drag the rest
MIN_MOVE_PX = 0.01
DIAGONAL_DAMPING = 1e-4
FRAMES_PER_BLOCK = 4096


class _Warps:
    """The fields that a step may add: each polynomial along y and along x, or else one even stretch."""

    def __init__(self, scan_px: Tensor, radius_px: float, is_stretch: bool) -> None:
        self._scan_px = scan_px
        self._is_stretch = is_stretch
        span_px = float((scan_px.amax(0) - scan_px.amin(0)).min())
        affordable = (2 * len(scan_px) / FRAMES_PER_TERM) ** 0.5 - 1.5
        self._degree = int(max(1, min(MAX_DEGREE, span_px / (RADII_PER_DEGREE * radius_px), affordable)))

    @property
    def scalings(self) -> list[int]:
        """Which of the warps only scale an axis."""
        return [0] if self._is_stretch else [0, 3]

    def at(self, places_px: Tensor) -> Tensor:
        """(..., 2, warps) moves at (..., 2) places: the first term along y, then along x, and so on."""
        if self._is_stretch:
            return (places_px - self._scan_px.mean(0))[..., None]
        terms = polynomials(places_px, self._scan_px, self._degree)[..., 1:]
        return (torch.eye(2).to(terms)[:, None] * terms[..., None, :, None]).flatten(-2)

    def on_pixels(self, box: Box, step: Tensor) -> Tensor:
        """(y, x, 2): the moves that these multiples of the warps make."""
        if self._is_stretch:
            return self.at(pixel_grid(box, step)) @ step
        pixels = [torch.arange(box[axis], box[axis + 2]).to(step) for axis in (0, 1)]
        by_axis = pad(step.view(-1, 2).T, (1, 0))  # with nothing of the constant term
        return torch.stack(
            [polynomial_image(each, pixels, self._scan_px, self._degree) for each in by_axis], -1
        )

    def strains(self, places_px: Tensor) -> Tensor:
        """(places, 4, warps): yy, yx, xy and xx."""
        slopes = [
            self.at(places_px + step / 2) - self.at(places_px - step / 2)
            for step in torch.eye(2).to(places_px)
        ]
        return torch.stack(slopes, 2).flatten(1, 2)


def _bounded(pulls: Tensor) -> Tensor:
    sizes = pulls.norm(dim=1, keepdim=True)
    return pulls * (MAX_PULL_MEDIANS * sizes.median() / sizes).nan_to_num(1.0).clamp(max=1)


class _Equations:
    """Sums over the training frames, with the probe's best answer to each warp already allowed for."""

    def __init__(self, warps: _Warps, scan_px: Tensor, by_frame: Tensor, stiffness: Tensor) -> None:
        """`by_frame` is (frames, 2, fields). `stiffness` is a frame's, by 4 strains and the phases."""
        blocks = []
        for places_px, fields in zip(
            scan_px.split(FRAMES_PER_BLOCK), by_frame.split(FRAMES_PER_BLOCK), strict=True
        ):
            moves = warps.at(places_px).flatten(0, 1)
            strains = warps.strains(places_px)
            normal = strains.flatten(0, 1).T @ (stiffness[:4, :4] @ strains).flatten(0, 1)
            sums = moves.T @ fields.flatten(0, 1), moves.T @ moves, normal, stiffness[4:, :4] @ strains.sum(0)
            blocks.append(sums)
        # (warps, fields) overlaps with the fields, and (warps, warps) with each other.
        self.overlaps, self.gram, normal, coupling = (
            torch.stack(each).sum(0) for each in zip(*blocks, strict=True)
        )
        of_phases = len(scan_px) * stiffness[4:, 4:]
        self.answers = -torch.linalg.solve_ex(of_phases, coupling).result  # (phases, warps)
        self.curvature = normal + coupling.T @ self.answers


def _solved(matrix: Tensor, vector: Tensor) -> Tensor:
    """Damped, as a scan along a line cannot tell some warps."""
    damping = DIAGONAL_DAMPING * matrix.diagonal().max() * torch.eye(len(matrix)).to(matrix)
    return torch.linalg.solve_ex(matrix + damping, vector).result


def _warp_scan(problem: Problem, pulls: Tensor, move: JointMove) -> None:
    """On all ranks together."""
    model = problem.model
    training = problem.experiment.training_frames
    all_px = model.centres_px().double()
    scan_px = all_px[training]
    moves_positions = "positions" in problem.stage.refine
    warps = _Warps(scan_px, probe_radius_px(model), is_stretch=not moves_positions)
    so_far_px = model.corrections["positions"].value if moves_positions else torch.zeros_like(pulls)
    by_frame = torch.stack([_bounded(pulls[training]), so_far_px[training]], -1).double()
    phases_rad = pupil_phases_rad(problem)
    equations = _Equations(warps, scan_px, by_frame - by_frame.mean(0), strain_stiffness(problem, phases_rad))
    gradient, so_far = equations.overlaps.unbind(1)

    # The last steps are short, so that their noise is not left in the scan.
    share = move.step_scale * min(1, move.share_left / FADING_SHARE)
    step = -share * _solved(equations.curvature, gradient)
    step[warps.scalings] *= SCALE_GAIN
    sampled_px = scan_px[:: 1 + len(scan_px) // FRAMES_PER_BLOCK]
    strain = (warps.strains(sampled_px) @ step).square().sum(1).mean().sqrt()
    step /= (strain / MAX_STRAIN).clamp(min=1)
    if move.is_last and moves_positions:
        total = _solved(equations.gram, so_far) + step
        mean_square_px2 = total @ equations.gram @ total / len(scan_px)
        step -= total / (1 + (mean_square_px2 / QUIET_PX**2) ** 3)

    moves_px = torch.cat([warps.at(block) @ step for block in all_px.split(FRAMES_PER_BLOCK)])
    if not moves_px[training].abs().max() > MIN_MOVE_PX:  # nor if they are not finite
        return
    offset_px = model.move_scan_(moves_px.to(problem.dtype), problem.stage.refine)
    grid_px = pixel_grid(model.territory.own, all_px)
    model.warp_object_((grid_px - warps.on_pixels(model.territory.own, step) - offset_px).to(problem.dtype))
    model.turn_pupil_(torch.tensordot((equations.answers @ step).to(problem.dtype), phases_rad, 1))


def refine_scan(problem: Problem, move: JointMove) -> None:
    """On all ranks together."""
    if move.pulls is None:
        refine_scan_map(problem, move.epoch, move.step_scale)
    else:
        _warp_scan(problem, move.pulls, move)
