"""Longer steps for the coarse features of the phase, which the frames see only weakly.

A slow phase variation only tilts the beam a little, so its curvature falls with the spatial frequency. How
fast it falls is measured on the model itself, and the step makes up for it.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from ptyrecon.engines.preconditioners.slice_steps import SliceSteps, weigh_slices_
from ptyrecon.kernels.cpu.update import BLOCK_PX
from ptyrecon.model.objects import PotentialObject
from ptyrecon.model.problem import Problem
from ptyrecon.model.regularizers import Penalty
from ptyrecon.physics.optics import power

# Frequencies whose contrast is below this are raised to it. Fine detail has a contrast of about a half.
LEAST_CONTRAST = 0.2
MAX_BOOST = 30
OCTAVES = 7
TYPICAL_SLOPE = 0.2  # of the object, for the curvature of total variation
SAMPLED_FRAMES = 2
MEASURED_EPOCHS = (0, 2, 16)  # of a stage; the contrast hardly changes once there is an object


def _contrasts(problem: Problem, cycles_per_px: Tensor) -> Tensor:
    """For each frequency, the share of the light on which a phase grating shows at the detector."""
    model, (height, width) = problem.model, problem.kernel.window
    stride = len(problem.training_frames) // SAMPLED_FRAMES or 1
    frames = problem.training_frames[stride // 2 :: stride][:SAMPLED_FRAMES]
    projected = model.object.transmission().prod(0)
    patches = problem.kernel.patches(problem.located(frames)[0], projected).gather(projected)
    y, x = (torch.arange(size, device=problem.device, dtype=problem.dtype) for size in (height, width))
    shown, probe = torch.zeros_like(cycles_per_px), model.probe.waves()

    def at_detector(waves: Tensor) -> Tensor:
        return problem.optics.at_detector(torch.fft.fft2(waves, norm="ortho"))

    for index, patch in enumerate(patches):
        angle_rad, leaving = math.pi * index / SAMPLED_FRAMES, probe * patch
        along_px = y[:, None] * math.cos(angle_rad) + x * math.sin(angle_rad)
        plain = at_detector(leaving)
        intensity = power(plain).sum(0)
        weights = 1 / ((intensity + 1e-4 * intensity.mean()) * intensity.sum())
        for octave, frequency in enumerate(cycles_per_px):  # one at a time, to stay in cache
            phase = 2 * math.pi * frequency * along_px
            gratings = torch.stack([phase.cos(), phase.sin()])[:, None]  # (2, 1, y, x)
            change = (at_detector(leaving * gratings) * plain.conj()).imag.sum(1)
            shown[octave] += (change.square() * weights).sum()
    return shown / len(frames)


class CoarsePhase(nn.Module):
    extra: Tensor  # (blocks y, blocks x // 2 + 1): the boost less 1, by frequency

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self._problem = problem
        # Padded, so that opposite edges of the object do not feel each other.
        self._blocks = [16 * math.ceil(1.2 * size / BLOCK_PX / 16) for size in problem.model.canvas.shape]
        like = problem.model.probe.split
        self.register_buffer("extra", like.new_zeros(self._blocks[0], self._blocks[1] // 2 + 1))

    def measure(self, penalty: Penalty, epoch_in_stage: int) -> None:
        if epoch_in_stage not in MEASURED_EPOCHS:
            return
        highest = 0.5 / BLOCK_PX
        measured = highest * 2.0 ** -torch.arange(OCTAVES).to(self.extra)
        contrasts = _contrasts(self._problem, measured).nan_to_num(1.0)
        contrasts += (penalty.smooth + penalty.tv / TYPICAL_SLOPE) * (2 * math.pi * measured) ** 2
        boosts = (LEAST_CONTRAST / contrasts.flip(0).cummax(0).values.flip(0)).clamp(1, MAX_BOOST).log()
        along_y, along_x = torch.fft.fftfreq(self._blocks[0]), torch.fft.rfftfreq(self._blocks[1])
        octave = (-(2 * torch.hypot(along_y[:, None], along_x)).log2()).clamp(0, OCTAVES - 1).to(self.extra)
        upper = octave.long().clamp(max=OCTAVES - 2)
        self.extra.copy_(torch.lerp(boosts[upper], boosts[upper + 1], octave - upper).expm1())

    def boost_rad(self, by_phase: Tensor, weights: Tensor) -> Tensor:
        """The further step of each block's phase, from the blocks' mean gradient by it and their weights."""
        roots = weights.sqrt()
        spectrum = torch.fft.rfft2(by_phase * roots, s=self._blocks).mul_(self.extra)
        return torch.fft.irfft2(spectrum, s=self._blocks)[: len(roots), : roots.shape[1]] * roots

    def step_from_(self, gradient: Tensor, weights: Tensor, factors: SliceSteps) -> Tensor:
        """Turn a (slices, y, x, 2) gradient into a step, given the (y, x) weights of fine detail."""
        specimen, by_phase = self._problem.model.object, self._by_phase(gradient)
        step = weigh_slices_(gradient, weights, factors)
        coarse = self.boost_rad(by_phase, _blocks(weights) * factors.by_part(len(step))[0][1])
        phase_rad = interpolate(coarse[None, None], scale_factor=BLOCK_PX, mode="bilinear")[0, 0]
        phase_rad = phase_rad[: step.shape[1], : step.shape[2]]
        if isinstance(specimen, PotentialObject):
            step[..., 1].add_(phase_rad)
        else:
            step[..., 0].addcmul_(specimen.split[..., 1], phase_rad, value=-1)
            step[..., 1].addcmul_(specimen.split[..., 0], phase_rad)
        return step

    def _by_phase(self, gradient: Tensor) -> Tensor:
        """The blocks' mean gradient by a phase that all slices share, from a (slices, y, x, 2) gradient."""
        specimen = self._problem.model.object
        if isinstance(specimen, PotentialObject):
            return _blocks(gradient[..., 1].mean(0))
        real, imaginary = specimen.split.unbind(-1)
        by_phase = (real * gradient[..., 1]).addcmul_(imaginary, gradient[..., 0], value=-1)
        return _blocks(by_phase.mean(0)) / _blocks(power(specimen.value).mean(0)).clamp_(min=1)


def _blocks(image: Tensor) -> Tensor:
    return avg_pool2d(image[None], BLOCK_PX, ceil_mode=True)[0]
