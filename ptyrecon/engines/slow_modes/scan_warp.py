"""Finds slow errors of the positions, such as a drift, a creeping stage or a wrong scale.

The object forms to suit such an error, so each frame is only pulled a little, though all in a region the same
way. Here those pulls are summed over smooth warps, and positions, object and probe take one Newton step
together. Its curvature is only that of straining the object under each frame.
"""

import torch
from torch import Tensor

from ptyrecon.cluster.boxes import Box
from ptyrecon.engines.slow_modes.polynomials import polynomial_factors, polynomials, terms_up_to
from ptyrecon.engines.slow_modes.strain import pupil_phases_rad, strain_stiffness
from ptyrecon.model.corrections.positions import PositionStepper
from ptyrecon.model.light import probe_radius_px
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
# While the frames' own steps are longer than this, the object is a blur, and its pulls would tear the scan.
SETTLED_STEP_PX = 0.25
UNSETTLED_DEGREE = 2
MIN_MOVE_PX = 0.01
DIAGONAL_DAMPING = 1e-4
FRAMES_PER_BLOCK = 2**14


class _Warps:
    """The fields that a step may add: each polynomial along y and along x, or else only stretches."""

    def __init__(
        self, scan_px: Tensor, radius_px: float, stretched: list[tuple[int, int]], most_degree: int
    ) -> None:
        """`scan_px` is (frames, 2), on the host. `stretched` are the axes of each stretch."""
        self._bounds_px = torch.stack(scan_px.aminmax(dim=0))
        low_px, high_px = self._bounds_px
        span_px = float((high_px - low_px).min())
        affordable = (2 * len(scan_px) / FRAMES_PER_TERM) ** 0.5 - 1.5
        self._degree = int(max(1, min(most_degree, span_px / (RADII_PER_DEGREE * radius_px), affordable)))
        terms = terms_up_to(self._degree)
        # (2, terms, warps): what each warp holds of each term, along y and along x.
        self.recipes = torch.eye(2 * terms).double().view(terms, 2, -1).transpose(0, 1)[..., 2:]
        self.scalings = [0, 3]  # which of the warps only scale an axis
        half_spans_px = (high_px - low_px + 1) / 2
        # (warps,): the multiples of the polynomials that scale both axes alike.
        self.even_stretch = self.recipes.new_zeros(self.recipes.shape[2])
        self.even_stretch[self.scalings] = half_spans_px
        if stretched:
            recipe = torch.zeros(2, terms).double()
            recipe[:, 0] = (low_px + high_px) / 2 - scan_px.mean(0)
            recipe[(0, 1), (1, 2)] = half_spans_px
            self.recipes = recipe[..., None] * torch.tensor(stretched).T[:, None]
            self.scalings = list(range(len(stretched)))

    def terms_at(self, places_px: Tensor) -> Tensor:
        """(..., terms) at (..., 2) places."""
        return polynomials(places_px, self._bounds_px.to(places_px), self._degree)

    def moves_px(self, places_px: Tensor, step: Tensor) -> Tensor:
        """(places, 2): those that these multiples of the warps make."""
        multiples = (self.recipes @ step).T.to(places_px)
        return torch.cat([self.terms_at(block) @ multiples for block in places_px.split(FRAMES_PER_BLOCK)])

    def on_pixels(self, box: Box, step: Tensor, device: torch.device) -> Tensor:
        """(y, x, 2): the same on the canvas."""
        pixels = [torch.arange(box[axis], box[axis + 2]).double() for axis in (0, 1)]
        by_row, by_column = polynomial_factors(self.recipes @ step, pixels, self._bounds_px, self._degree)
        return (by_row.to(device) @ by_column.to(device)).movedim(0, -1)


def _products(warps: _Warps, scan_px: Tensor, fields: Tensor) -> Tensor:
    """On the host: the products, summed over the frames, of the terms, their two slopes, and the fields."""
    offsets_px = scan_px.new_tensor([[0, 0], [0.5, 0], [0, 0.5], [-0.5, 0], [0, -0.5]])
    sums = []
    for places_px, own_fields in zip(
        scan_px.split(FRAMES_PER_BLOCK), fields.split(FRAMES_PER_BLOCK), strict=True
    ):
        terms = warps.terms_at(places_px[:, None] + offsets_px)  # (frames, offsets, terms)
        slopes = terms[:, 1:3] - terms[:, 3:]
        columns = torch.cat([terms[:, 0], slopes.flatten(1), own_fields], 1)
        sums.append((columns.T @ columns).cpu())
    return torch.stack(sums).sum(0)


class _Equations:
    """Sums over the training frames, with the probe's best answer to each warp already allowed for.

    They are on the host.
    """

    def __init__(self, warps: _Warps, scan_px: Tensor, by_frame: Tensor, stiffness: Tensor) -> None:
        """`by_frame` is (frames, 2, fields). `stiffness` is a frame's, by 4 strains and the phases."""
        recipes = warps.recipes
        terms = recipes.shape[1]
        products = _products(warps, scan_px, by_frame.flatten(1))
        with_fields = products[:terms, 3 * terms :].unflatten(1, (2, -1))
        of_slopes = products[terms : 3 * terms, terms : 3 * terms].view(2, terms, 2, terms)
        summed_slopes = products[0, terms : 3 * terms].view(2, terms)  # as the first term is 1

        # Below, a and c are a move's axes, b and d a slope's, k and l terms, and v and w warps.
        # (warps, fields) overlaps with the fields, and (warps, warps) with each other.
        self.overlaps = torch.einsum("akv,kaf->vf", recipes, with_fields)
        self.gram = torch.einsum("akv,kl,alw->vw", recipes, products[:terms, :terms], recipes)
        of_strains = torch.einsum("akv,bkdl,clw->abcdvw", recipes, of_slopes, recipes)
        self.squared_strain = torch.einsum("ababvw->vw", of_strains)
        normal = torch.tensordot(stiffness[:4, :4].reshape(2, 2, 2, 2), of_strains, 4)
        coupling = stiffness[4:, :4] @ torch.einsum("akv,bk->abv", recipes, summed_slopes).flatten(0, 1)
        of_phases = len(scan_px) * stiffness[4:, 4:]
        self.answers = -torch.linalg.solve_ex(of_phases, coupling).result  # (phases, warps)
        self.curvature = normal + coupling.T @ self.answers


def _solved(matrix: Tensor, vector: Tensor) -> Tensor:
    """Damped, as a scan along a line cannot tell some warps."""
    damping = DIAGONAL_DAMPING * matrix.diagonal().max() * torch.eye(len(matrix)).to(matrix)
    return torch.linalg.solve_ex(matrix + damping, vector).result


def _newton_step(equations: _Equations, warps: _Warps, share: float, frames: int) -> Tensor:
    gradient = equations.overlaps[:, 0]
    step = -share * _solved(equations.curvature, gradient)
    step[warps.scalings] *= SCALE_GAIN
    strain = (step @ equations.squared_strain @ step / frames).abs().sqrt()
    return step / (strain / MAX_STRAIN).clamp(min=1)


def _at_first_scale(step: Tensor, equations: _Equations, warps: _Warps) -> Tensor:
    """The same, but it also takes back any even stretch that the scan would then have."""
    stretch = warps.even_stretch
    overlap = stretch @ (equations.overlaps[:, 1] + equations.gram @ step)
    return step - stretch * overlap / (stretch @ equations.gram @ stretch)


def warp_scan_(
    problem: Problem,
    pulls: Tensor,
    positions: PositionStepper | None,
    step_scale: float,
    share_left: float,
    holds_scale: bool,
) -> None:
    """On all ranks together. Unless `positions` are refined, the warp only stretches the scan."""
    model = problem.model
    training = problem.partition.training
    all_px = model.centres_px().double()
    scan_px = all_px[problem.experiment.training_frames]
    so_far_px = torch.zeros_like(pulls)
    is_settled = True
    if positions:
        so_far_px = positions.correction.value - positions.first_moves_px
        own_step_px = positions.precondition(pulls).cpu()[training].norm(dim=1).median()
        is_settled = bool(own_step_px < SETTLED_STEP_PX)
    if not is_settled:
        scan_px = scan_px - so_far_px[problem.experiment.training_frames]
    degree = MAX_DEGREE if is_settled else UNSETTLED_DEGREE
    stretched = [] if positions else [each.axes for each in model.stretches(problem.stage.refine)]
    warps = _Warps(scan_px.cpu(), probe_radius_px(model), stretched, degree)
    by_frame = torch.stack([pulls.cpu()[training], so_far_px.cpu()[training]], -1).double()
    by_frame = (by_frame - by_frame.mean(0)).to(problem.device)
    phases_rad = pupil_phases_rad(problem)
    equations = _Equations(warps, scan_px, by_frame, strain_stiffness(problem, phases_rad))
    if is_settled:
        # The last steps are short, so that their noise is not left in the scan.
        share = step_scale * min(1, share_left / FADING_SHARE)
        step = _newton_step(equations, warps, share, len(scan_px))
        if holds_scale and positions:
            step = _at_first_scale(step, equations, warps)
    else:  # the prior is that the stage's first positions are right on average
        step = -_solved(equations.gram, equations.overlaps[:, 1])

    moves_px = warps.moves_px(all_px, step)
    if not moves_px.cpu()[training].abs().max() > MIN_MOVE_PX:  # nor if they are not finite
        return
    offset_px = model.move_scan_(moves_px.to(problem.dtype), problem.stage.refine)
    own = model.territory.own
    sources_px = pixel_grid(own, all_px) - warps.on_pixels(own, step, problem.device) - offset_px
    model.warp_object_(sources_px.to(problem.dtype))
    model.turn_pupil_(torch.tensordot((equations.answers @ step).to(phases_rad), phases_rad, 1))
