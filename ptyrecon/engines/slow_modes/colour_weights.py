"""How the light is shared among a beam's colours, which is in the brightness of their probes.

The bright field shows only their sum, so the probe's own steps hardly change the shares. The frames are
linear in them, and a regression on each colour's patterns finds them at once.
"""

import torch
from torch import Tensor

from ptyrecon.data.beam import bright_level
from ptyrecon.model.problem import Problem

MAX_SAMPLED_PIXELS = 2**21
LEAST_SAMPLED_FRAMES = 32
# Of the bright field's counts. In dimmer pixels the model has fitted noise, which a wider spectrum does best.
DIM_SHARE = 0.025
STEP = 1.8  # the object has made up for part of the error. Beyond 2, steps could diverge
MAX_FACTOR = 1.5  # on a share, in one step
DAMPING = 1e-5


def _changes(problem: Problem) -> Tensor:
    """(colours,): the best relative change of each one's brightness."""
    probe = problem.model.probe
    scan = problem.scan
    pixels = scan.good.numel()
    # The last row of each is of the residuals.
    shapes = {"products": (probe.colours + 1,) * 2, "by pixel": (probe.colours + 1, pixels), "frames": (1,)}
    sums = problem.ranks.buffer(shapes, torch.float64)
    shared = problem.model.shared_values()
    doubling = (1 + torch.eye(probe.colours).to(probe.value)).sqrt()[..., None, None, None]
    brighter = [{**shared, "probe": (probe.by_colour * each).flatten(0, 1)} for each in doubling]
    floor = DIM_SHARE * bright_level(scan.light_frame.numpy())
    weights = (scan.mean_frame + floor).rsqrt().to(problem.device)
    for batch in problem.sampled_batches(max(LEAST_SAMPLED_FRAMES, MAX_SAMPLED_PIXELS // pixels)):
        modelled = problem.modelled_counts(shared, batch)
        others = [problem.modelled_counts(each, batch) for each in brighter]
        others.append(problem.fitting_kernel.forward_model.detector.measured(batch, modelled))
        rows = ((torch.stack(others) - modelled) * weights).flatten(2)
        sums["products"].add_(rows.flatten(1) @ rows.flatten(1).T)
        sums["by pixel"].add_(rows.sum(1))
        sums["frames"].add_(len(batch))
    problem.ranks.sum_(sums.flat)
    # What is the same in all frames, the probe's shape takes up.
    products = sums["products"] - sums["by pixel"] @ sums["by pixel"].T / sums["frames"]
    normal = products[:-1, :-1]
    damping = torch.diag(DAMPING * normal.diagonal())
    return torch.linalg.solve_ex(normal + damping, products[:-1, -1]).result.nan_to_num()


@torch.inference_mode()
def weigh_colours_(problem: Problem, step_share: float) -> None:
    """On all ranks together. Known weights are put back, and others take a share of their step."""
    probe = problem.model.probe
    colours = problem.experiment.source.optics.colours
    if colours.has_known_weights and "spectrum" not in problem.stage.refine:
        probe.share_among_colours_(probe.value.new_tensor(colours.weights))
        return
    factors = (1 + step_share * STEP * _changes(problem)).clamp(1 / MAX_FACTOR, MAX_FACTOR)
    probe.share_among_colours_(probe.colour_shares() * factors.to(probe.value))
