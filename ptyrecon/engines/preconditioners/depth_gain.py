"""Longer steps for what the slices share, in a specimen that is much thicker than the beam's depth of field.

Step sizes assume that all slices answer to the same residual, under the beam at its brightest. In a thick
crystal they do not, least of all in focus. Steps are then so short that the fit settles on wrapped columns.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ptyrecon.data.randomness import Stream, generator
from ptyrecon.model.auto_scaled import amplitudes
from ptyrecon.model.light import brightest_beam, floored, mean_illumination
from ptyrecon.model.problem import Problem
from ptyrecon.physics.batch import Gradients
from ptyrecon.physics.comparisons import FitCounts
from ptyrecon.physics.noise import amplitude
from ptyrecon.physics.patches import patches_for

MAX_FRAMES = 16
NUDGE_RAD = 0.02  # summed over the slices
# The best length of a step in a crystal of 10 nm, for which the step sizes were chosen.
USUAL_LENGTH = 3.7
# Steps that outgrow that length also shake the fit out of wrong columns.
EAGERNESS = 3.0
MAX_GAIN = 6.0


def depth_gain(problem: Problem) -> Tensor:
    """From the best step against a made-up error of the phase. It is the same on every rank."""
    model = problem.model
    batch = problem.blank_batch(model.sample_frames(min(MAX_FRAMES, problem.partition.global_batch_size)))
    shared = model.shared_values()

    def turned(phase_rad: Tensor) -> dict[str, Tensor]:
        return shared | {"object": shared["object"] * torch.exp(1j * phase_rad / model.slices)}

    noise = generator(problem.partition.seed, Stream.DEPTH_GAIN).standard_normal(model.canvas.shape)
    made_up = amplitudes(problem, turned(NUDGE_RAD * problem.experiment.on_device(noise)), batch)
    present = amplitudes(problem, shared, batch)
    expected = torch.cat([counts for _, counts in problem.kernel.expected_counts(shared, batch)])
    counts = (expected + (made_up**2 - present**2).view_as(expected)).clamp(min=0)
    by_object = torch.zeros_like(shared["object"])
    problem.kernel.run(
        shared, [replace(batch, counts=counts)], FitCounts(amplitude), Gradients({"object": by_object})
    )
    by_phase = (by_object * shared["object"].conj()).imag.mean(0)

    light = torch.zeros_like(by_phase)
    beams = brightest_beam(model).expand(len(batch), -1, -1)
    patches_for(batch.corners, model.canvas.window, light).scatter(beams, light)
    step_rad = by_phase / floored(torch.maximum(light, len(batch) * mean_illumination(model)))
    share = NUDGE_RAD / step_rad.abs().max()
    jacobian = (amplitudes(problem, turned(share * step_rad), batch) - present) / share
    length = (by_phase * step_rad).sum() / (2 * jacobian.square().sum())
    return (1 + EAGERNESS * (length / USUAL_LENGTH - 1)).nan_to_num(1.0).clamp(1, MAX_GAIN)
