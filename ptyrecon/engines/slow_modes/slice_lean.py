"""Finds a tilt from how the slices line up, and stands them upright.

The prior is that the specimen is made of columns, as a crystal near a zone axis is. Their lean is a
polynomial over the scan. A degree is kept only if it stands out from the disagreement of the scan's parts.

The columns of a bent crystal stand upright on its surface, so their lean is that surface's gradient and has
no curl. Layers that are twisted against each other have one, and no tilt could stand in for it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ptyrecon.cluster.territory import Territory
from ptyrecon.engines.slow_modes.polynomials import curls, polynomial_factors, polynomials, terms_up_to
from ptyrecon.model.light import mean_illumination
from ptyrecon.model.problem import Problem
from ptyrecon.model.warping import local_mean, pixel_grid, sampled
from ptyrecon.physics.optics import SLOPE_REACH_PX, image_slopes

MAX_DEGREE = 3
BLOCKS_A_SIDE = 10
BLOCKS_PER_TERM = 5  # with fewer, their disagreement says nothing of the error
ITERATIONS = 3
# Detail that is coarser than this says little of a shift, and is the last to be placed in depth.
DETAIL_PX = 9
# The number of standard errors at which half of a degree's step is taken.
SIGNIFICANCE = 3.0
# A warp that moves no slice by this much is not worth the blur of interpolation.
MIN_MOVE_PX = 0.01
MAX_MOVE_PX = 1.5  # of the outer slices, in one iteration
DIAGONAL_DAMPING = 1e-6
TINY = 1e-30


class _Lean(NamedTuple):
    """By how much the slices lean in a gap."""

    grid_px: Tensor  # (y, x, 2), the territory's pixels
    field_px: Tensor  # (y, x, 2), at those
    at_frames_px: Tensor  # (all frames, 2)
    error_px: Tensor  # of its mean


def _polynomials(places_px: Tensor, scan_px: Tensor) -> Tensor:
    """Level beyond the scan, where no frame has that tilt."""
    return polynomials(places_px.clamp(*scan_px.aminmax(dim=0)), scan_px, MAX_DEGREE)


def _detail(problem: Problem) -> Tensor:
    """(slices, y, x): the fine structure of each slice's phase."""
    specimen = problem.model.object
    phase_rad = specimen.as_amplitude_and_phase(mean_illumination(problem.model))[..., 1]
    return phase_rad - local_mean(phase_rad, DETAIL_PX, specimen.territory)


def _block_means(images: Tensor, block_px: int, territory: Territory) -> Tensor:
    """(..., blocks) in float64, of (..., y, x) images. The blocks tile the whole canvas."""
    members = []  # for each axis: (own pixels, blocks), one over the block's side where the pixel is in it
    for pixels, side_px in zip(territory.pixels(images), territory.canvas.shape, strict=True):
        starts = torch.arange(0, side_px, block_px).to(pixels)
        is_member = (pixels[:, None] >= starts) & (pixels[:, None] < starts + block_px)
        members.append(is_member / (side_px - starts).clamp(max=block_px))
    return territory.total((members[0].T @ images @ members[1]).double()).flatten(-2)


def _block_equations(
    detail: Tensor, weights: Tensor, block_px: int, territory: Territory
) -> tuple[Tensor, Tensor]:
    """Each block's (2, 2) JᵀJ and (2,) Jᵀr, for the shift from slice to slice that makes them most alike."""
    depths = (torch.arange(len(detail)).to(detail) - (len(detail) - 1) / 2)[:, None, None]
    # (2, y, x)
    slopes = territory.filtered(image_slopes, detail.mean(0), SLOPE_REACH_PX)
    normal = slopes[:, None] * slopes * (depths.square().sum() * weights)
    pull = -slopes * ((depths * detail).sum(0) * weights)
    return _block_means(normal, block_px, territory).movedim(-1, 0), _block_means(pull, block_px, territory).T


def _fit(normals: Tensor, pulls: Tensor, terms: Tensor, curl: Tensor) -> tuple[Tensor, Tensor]:
    """The (terms, 2) coefficients for the blocks' (blocks, terms) polynomials, and their variances."""
    size = 2 * terms.shape[1]
    normal = torch.einsum("bs,bij,bt->sitj", terms, normals, terms).reshape(size, size)
    identity = torch.eye(size).to(normal)
    curl = curl[:, : terms.shape[1]].flatten(1)
    without_curl = identity - torch.linalg.pinv(curl, rtol=DIAGONAL_DAMPING) @ curl
    damping = (DIAGONAL_DAMPING * normal.trace() + TINY) * identity
    inverse = (
        without_curl @ torch.linalg.inv_ex(without_curl @ normal @ without_curl + damping)[0] @ without_curl
    )
    step = (inverse @ (terms.T @ pulls).flatten()).view(-1, 2)
    rest = pulls - (normals @ (terms @ step)[:, :, None])[:, :, 0]
    scatter = (terms[:, :, None] * rest[:, None]).flatten(1) @ inverse
    return step, scatter.square().sum(0).view(-1, 2)


def _significant_step(normals: Tensor, pulls: Tensor, terms: Tensor, curl: Tensor) -> Tensor:
    """(terms, 2). Each degree is fitted to what the lower ones leave."""
    total = pulls.new_zeros(terms_up_to(MAX_DEGREE), 2)
    weights = normals.diagonal(0, 1, 2).sum(1)
    blocks = weights.sum() ** 2 / (weights.square().sum() + TINY)
    for degree in range(MAX_DEGREE + 1):
        first, count = terms_up_to(degree - 1), terms_up_to(degree)
        if degree and count * BLOCKS_PER_TERM > blocks:
            break
        rest = pulls - (normals @ (terms @ total)[:, :, None])[:, :, 0]
        step, variance = _fit(normals, rest, terms[:, :count], curl)
        evidence = (step[first:].square() / (variance[first:] + TINY)).mean() / SIGNIFICANCE**2
        total[:count] += step * evidence**2 / (1 + evidence**2)
    return total


def _find_lean(problem: Problem) -> _Lean:
    model = problem.model
    territory = model.territory
    centres_px = model.centres_px()
    scan_px = centres_px[problem.experiment.training_frames]
    grid_px = pixel_grid(territory.own, centres_px)
    level_pixels = [
        pixels.clamp(*scan_px[:, axis].aminmax()) for axis, pixels in enumerate(territory.pixels(grid_px))
    ]

    def image_of(multiples: Tensor) -> Tensor:
        """(y, x), from (terms,)."""
        return torch.matmul(*polynomial_factors(multiples, level_pixels, scan_px, MAX_DEGREE))

    def field_of(multiples: Tensor) -> Tensor:
        """(y, x, 2), from (terms, 2)."""
        return torch.stack([image_of(each) for each in multiples.T], -1)

    light = mean_illumination(model)
    weights = (light / territory.largest(light.max())).square()
    block_px = max(DETAIL_PX, round(float((scan_px.amax(0) - scan_px.amin(0)).max()) / BLOCKS_A_SIDE))
    terms = torch.eye(terms_up_to(MAX_DEGREE)).to(grid_px)
    in_blocks = torch.stack([_block_means(image_of(term), block_px, territory) for term in terms], 1)
    curl = curls(scan_px, MAX_DEGREE)
    detail = _detail(problem)
    straightened = detail.clone()

    # Slices that lean by so much a gap stand for a beam that walks the other way.
    lean_px = detail.new_zeros(terms_up_to(MAX_DEGREE), 2)
    for iteration in range(ITERATIONS):
        field_px = field_of(lean_px)
        for depth in range(1, model.slices) if iteration else ():  # one at a time, to spare memory
            layer = detail[depth, None, :, :, None]
            straightened[depth] = sampled(layer, grid_px + depth * field_px, territory)[0, :, :, 0]
        equations = _block_equations(straightened, weights, block_px, territory)
        step = _significant_step(*equations, in_blocks, curl).to(detail)
        outer_move_px = territory.largest(field_of(step).abs().max()) * model.slices / 2
        lean_px += step / (outer_move_px / MAX_MOVE_PX).clamp(min=1)
    return _Lean(
        grid_px=grid_px,
        field_px=field_of(lean_px),
        at_frames_px=_polynomials(centres_px, scan_px) @ lean_px,
        error_px=_fit(*equations, in_blocks[:, :1], curl)[1].sum().sqrt(),
    )


def total_lean_px(problem: Problem) -> tuple[float, float]:
    """By how much the last slice lies beside the first, as an RMS over the scan; and its standard error.

    It runs on all ranks together.
    """
    gaps = problem.model.slices - 1
    if not gaps:
        return 0.0, 0.0
    lean = _find_lean(problem)
    return gaps * float(lean.at_frames_px.square().sum(1).mean().sqrt()), gaps * float(lean.error_px)


def straighten_slices_(problem: Problem, step_scale: float) -> None:
    """On all ranks together. The tilt takes over what the slices lose, so the frames fit as before."""
    model = problem.model
    lean = _find_lean(problem)
    field_px = step_scale * lean.field_px
    if not model.territory.largest(field_px.abs().max()) * model.slices > MIN_MOVE_PX:
        return
    walks_px = -step_scale * lean.at_frames_px
    for depth in range(model.slices):
        sources_px = lean.grid_px + (depth + 0.5) * field_px + walks_px.mean(0) / 2
        model.warp_object_(sources_px, slice(depth, depth + 1))
    values = {name: each.value for name, each in model.corrections.items()}
    # A refined thickness or pixel has lengthened the walk.
    gap_factor = torch.as_tensor(values.get("thickness", 0.0) - values.get("pixel_size", 0.0)).exp()
    values["tilt"] += walks_px / gap_factor
