"""Longer steps for what the slices share, in a specimen that is much thicker than the beam's depth of field.

Step sizes assume that all slices answer to the same residual, under the beam at its brightest. In a thick
crystal they do not, least of all in focus. Steps are then so short that the fit settles on wrapped columns.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ptyrecon.model.curvature import NUDGE, Sample
from ptyrecon.model.light import ILLUMINATION_FLOOR, brightest_beam, mean_illumination
from ptyrecon.model.problem import Problem
from ptyrecon.physics.batch import Gradients
from ptyrecon.physics.comparisons import FitCounts
from ptyrecon.physics.noise import amplitude
from ptyrecon.physics.patches import patches_for
from ptyrecon.physics.randomness import Stream, generator

MAX_FRAMES = 16
# The best length of a step in a crystal of 10 nm, for which the step sizes were chosen.
USUAL_LENGTH = 3.7
# Steps that outgrow that length also shake the fit out of wrong columns.
EAGERNESS = 3.0
MAX_GAIN = 6.0


def depth_gain(problem: Problem) -> Tensor:
    """From the best step against a made-up error of the phase. On all ranks together."""
    model = problem.model
    sample = Sample(problem, min(MAX_FRAMES, problem.partition.global_batch_size))
    batch = sample.batch
    shared = sample.shared
    # The sample's windows may overlap on the canvas, so sums are taken over the pixels that they lie on.
    pixels, in_strip = (sample.rows * model.canvas.shape[1] + sample.columns).unique(return_inverse=True)

    def by_pixel(strip: Tensor) -> Tensor:
        return strip.new_zeros(len(pixels)).index_add_(0, in_strip.flatten(), strip.flatten())

    def turned(phase_rad: Tensor) -> dict[str, Tensor]:
        return {"object": shared["object"] * torch.exp(1j * phase_rad[in_strip] / model.slices)}

    noise = generator(problem.partition.seed, Stream.DEPTH_GAIN).standard_normal(len(pixels))
    made_up = sample.amplitudes(turned(NUDGE * problem.experiment.on_device(noise)))
    present = sample.amplitudes()
    expected = torch.cat([counts for _, counts in problem.kernel.expected_counts(shared, batch)])
    counts = (expected + (made_up**2 - present**2).view_as(expected)).clamp(min=0)
    by_object = torch.zeros_like(shared["object"])
    problem.kernel.run(
        shared, [replace(batch, counts=counts)], FitCounts(amplitude), Gradients({"object": by_object})
    )
    by_phase = by_pixel((by_object * shared["object"].conj()).imag.mean(0))

    light = problem.experiment.zeros(*in_strip.shape)
    beams = brightest_beam(model).expand(len(batch), -1, -1)
    patches_for(batch.corners, model.canvas.window, light).scatter(beams, light)
    usual = len(batch) * mean_illumination(model)
    light = torch.maximum(by_pixel(light), by_pixel(sample.cut(usual)) / by_pixel(torch.ones_like(light)))
    brightest = torch.maximum(light.max(), model.territory.largest(usual.max()))
    step_rad = by_phase / (light + ILLUMINATION_FLOOR * brightest)
    share = NUDGE / step_rad.abs().max()
    jacobian = (sample.amplitudes(turned(share * step_rad)) - present) / share
    length = (by_phase * step_rad).sum() / (2 * jacobian.square().sum())
    return (1 + EAGERNESS * (length / USUAL_LENGTH - 1)).nan_to_num(1.0).clamp(1, MAX_GAIN)
