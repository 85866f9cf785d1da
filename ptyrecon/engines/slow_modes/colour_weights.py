"""How the light is shared among a beam's colours, which is in the brightness of their probes.

The bright field shows only their sum, so the probe's own steps hardly change the shares. The frames are
linear in them, so they are found by regression. A longer mean wavelength looks much like an object and a
probe that lie further downstream, so those two move in the same step.
"""

import torch
from torch import Tensor

from ptyrecon.data.beam import bright_level
from ptyrecon.model.problem import Problem
from ptyrecon.physics.batch import SharedValues
from ptyrecon.physics.optics import SLOPE_REACH_PX, image_slopes

MAX_SAMPLED_PIXELS = 2**21
LEAST_SAMPLED_FRAMES = 32
# Of the bright field's counts. In dimmer pixels the model has fitted noise, which a wider spectrum does best.
DIM_SHARE = 0.025
NUDGE_RAD = 0.3  # of a move downstream, at one cycle a pixel
MAX_NUDGES = 10
MAX_FACTOR = 1.5  # on a share, in one step
DAMPING = 1e-5


def _regression(problem: Problem, shared: SharedValues, changes: list[SharedValues]) -> Tensor:
    """(changes,): the multiple of each that explains the residuals best."""
    scan = problem.scan
    size = len(changes) + 1  # the last row is of the residuals
    shapes = {"products": (size, size), "by pixel": (size, scan.good.numel()), "frames": (1,)}
    sums = problem.ranks.buffer(shapes, torch.float64)
    weights = (
        (scan.mean_frame + DIM_SHARE * bright_level(scan.light_frame.numpy())).rsqrt().to(problem.device)
    )
    for batch in problem.sampled_batches(max(LEAST_SAMPLED_FRAMES, MAX_SAMPLED_PIXELS // scan.good.numel())):
        modelled = problem.modelled_counts(shared, batch)
        others = [problem.modelled_counts({**shared, **change}, batch) for change in changes]
        others.append(problem.fitting_kernel.forward_model.detector.measured(batch, modelled))
        rows = ((torch.stack(others) - modelled) * weights).flatten(2)
        sums["products"].add_(rows.flatten(1) @ rows.flatten(1).T)
        sums["by pixel"].add_(rows.sum(1))
        sums["frames"].add_(len(batch))
    problem.ranks.sum_(sums.flat)
    # What is the same in all frames, the probe's shape takes up.
    products = sums["products"] - sums["by pixel"] @ sums["by pixel"].T / sums["frames"]
    normal = products[:-1, :-1]
    damping = torch.diag(DAMPING * normal.diagonal()) + torch.eye(size - 1).to(normal) * torch.finfo().tiny
    return torch.linalg.solve_ex(normal + damping, products[:-1, -1]).result.nan_to_num().to(problem.dtype)


def _laplacian(images: Tensor) -> Tensor:
    along_y, along_x = image_slopes(images)
    return image_slopes(along_y)[0] + image_slopes(along_x)[1]


def _refine_weights_(problem: Problem, step_share: float) -> None:
    model = problem.model
    probe = model.probe
    view = model.view()
    doubling = (1 + torch.eye(probe.colours).to(probe.value)).sqrt()[..., None, None, None]
    changes: list[SharedValues] = [{"probe": (probe.by_colour * each).flatten(0, 1)} for each in doubling]
    transmission = model.object.transmission()
    laplacian = model.territory.filtered(_laplacian, transmission, 2 * SLOPE_REACH_PX)
    spreading = 1j * NUDGE_RAD / (2 * torch.pi) ** 2 * laplacian
    focusing_rad = problem.experiment.on_device(problem.experiment.setup.fresnel_phase_rad((NUDGE_RAD,) * 2))
    moves_too = {"object", "probe"} <= set(problem.stage.refine)
    if moves_too:
        changes.append(view.for_kernel(transmission + spreading))
        changes.append({"probe": probe.as_complex * torch.exp(1j * focusing_rad)})
    steps = step_share * _regression(problem, model.shared_values_with(view.for_kernel()), changes)
    factors = (1 + steps[: probe.colours]).clamp(1 / MAX_FACTOR, MAX_FACTOR)
    probe.share_among_colours_(probe.colour_shares() * factors)
    if moves_too:
        of_object, of_probe = steps[probe.colours :].clamp(-MAX_NUDGES, MAX_NUDGES)
        model.object.move_to_(transmission + of_object * spreading)
        model.turn_pupil_(of_probe * focusing_rad)


def weigh_colours_(problem: Problem, step_share: float) -> None:
    """On all ranks together. Known weights are put back, and others take a share of their step."""
    probe = problem.model.probe
    colours = problem.experiment.source.optics.colours
    if colours.has_known_weights and "spectrum" not in problem.stage.refine:
        probe.share_among_colours_(probe.value.new_tensor(colours.weights))
    else:
        _refine_weights_(problem, step_share)
