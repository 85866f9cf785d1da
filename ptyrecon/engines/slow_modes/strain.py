"""What a strain of the object under a frame does to that frame, and how the probe can make up for it."""

import torch
from torch import Tensor

from ptyrecon.model.curvature import NUDGE, Sample
from ptyrecon.model.problem import Problem
from ptyrecon.physics.optics import frequencies_per_m, image_slopes, power
from ptyrecon.physics.randomness import scattered_indices

SAMPLED_FRAMES = 11
# The nudge of a strain, which moves a probe's rim by about a hundredth of a pixel.
STRAIN_NUDGE = NUDGE / 10


def pupil_phases_rad(problem: Problem) -> Tensor:
    """(3, y, x) quadratic phases about the beam's axis; or none, if the probe cannot answer a strain."""
    weights = power(problem.model.probe.as_complex).sum(0).cpu()
    weights = weights / weights.sum()
    axes = [k.to(weights) for k in frequencies_per_m(problem.model.canvas.window, (1, 1))]
    y, x = torch.broadcast_tensors(*(k - (k * weights).sum() for k in axes))
    phases_rad = NUDGE / STRAIN_NUDGE * torch.stack([y * y, y * x, x * x]) / ((y * y + x * x) * weights).sum()
    is_held = "probe" not in problem.stage.refine or problem.model.probe_is_hidden
    return (phases_rad[:0] if is_held or problem.experiment.is_near else phases_rad).to(problem.device)


def _strained(sample: Sample) -> Tensor:
    """(slices, 5, y, x): the sample's strip as it is, and under a nudge of the strains yy, yx, xy and xx."""
    strip = sample.shared["object"]
    windows = strip.unflatten(1, (len(sample.frames), -1))  # (slices, frames, y, x), with their borders
    slopes = image_slopes(windows).transpose(0, 1)  # (slices, 2, frames, y, x)
    versions = windows[:, None].repeat(1, 5, 1, 1, 1)
    shifts_px = sample.batch.own_values["positions"]
    for axis, size in enumerate(windows.shape[-2:]):
        pixels = torch.arange(-(size // 2), size - size // 2, device=strip.device)
        from_centre_px = (pixels - shifts_px[:, axis, None]).unsqueeze(2 - axis)
        versions[:, 1 + axis :: 2].addcmul_(slopes, from_centre_px, value=-STRAIN_NUDGE)
    return versions.flatten(2, 3)


def strain_stiffness(problem: Problem, phases_rad: Tensor) -> Tensor:
    """On the host: a typical frame's curvature, by the strains yy, yx, xy and xx, and then by the phases."""
    training = problem.experiment.training_frames
    sample = Sample(problem, frames=training[scattered_indices(len(training), SAMPLED_FRAMES).tolist()])
    strips = _strained(sample)
    _, versions, height, _ = strips.shape
    # One below the other they are the object of one batch, which a GPU takes at once.
    stacked = {"object": strips.flatten(1, 2)}
    if "object_modes" in sample.shared:
        stacked["object_modes"] = sample.shared["object_modes"].repeat(1, 1, versions, 1, 1)
    batch = sample.batch.repeated(versions)
    tops = torch.arange(0, versions * height, height, device=problem.device)
    batch.corners.view(versions, -1, 2)[..., 0] += tops[:, None]
    by_strain = sample.amplitudes(stacked, batch).view(versions, -1)

    probes = sample.shared["probe"] * (1 + 1j * STRAIN_NUDGE * phases_rad[:, None])
    by_phase = [sample.amplitudes({"probe": probe})[None] for probe in probes]
    return sample.curvature(torch.cat([by_strain[1:], *by_phase]) - by_strain[0], STRAIN_NUDGE).cpu()
