"""The step on a volume's voxels: the gradient of loss and prior, preconditioned, with momentum.

Gradients that are summed over angles weigh coarse features far more than fine ones, which the ramp filter
undoes (Aslan et al., Opt. Express 27, 9128, 2019). The frames see a coarse phase only weakly, which a boost
undoes, as for an image.
"""

import math

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from ptyrecon.engines.momentum import nesterov_
from ptyrecon.engines.preconditioners.coarse_phase import log_boosts
from ptyrecon.engines.priors.regularizers import Penalty
from ptyrecon.model.problem import Problem
from ptyrecon.model.unknown import Stateful
from ptyrecon.model.volume import Volume
from ptyrecon.physics.angles import widths_rad
from ptyrecon.physics.total_variation import LAPLACIAN_NORM, variation_gradient

# The detector sees all of a change of amplitude, and at most about half of one of phase.
AMPLITUDE_STEP = 0.8
PHASE_STEP = 2.0
MOMENTUM = 0.9
PRIOR_WEIGHT = 1.5  # over the noise of a voxel's gradient
# At first the prior is so much stronger, to pull the shifts into focus. That fades in this share of a stage.
FIRST_PRIOR_FACTOR = 5
FADING_SHARE = 0.6


class VoxelStep(Stateful):
    velocity: Tensor  # like the voxels
    brightest: Tensor  # a scalar: the counts on the best lit pixel of any scan
    usual_light: Tensor  # the same, on average over the scans
    boosts: Tensor  # by the frequencies of the voxels' real FFT

    _problem: Problem
    _volume: Volume

    def __init__(self, problem: Problem, volume: Volume) -> None:
        super().__init__()
        vars(self).update(_problem=problem, _volume=volume)  # not as submodules, which a checkpoint holds
        self._steps = problem.partition.steps_per_epoch
        self._has_flanks = volume.voxels.new_tensor(np.isfinite(volume.views.radii_px))
        self._scans = len(volume.views.angles_deg)
        self._padded = [next_fast_len(size, real=True) for size in volume.voxels.shape[:3]]
        along_z, along_x = (torch.fft.fftfreq(size).to(volume.voxels) for size in self._padded[:2])
        # In cycles a voxel, across the axis and along it.
        self._across = torch.hypot(along_z[:, None], along_x)[..., None]
        self._along = torch.fft.rfftfreq(self._padded[2]).to(volume.voxels)
        width_rad = self._steps * float(np.median(widths_rad(volume.views.angles_deg)))
        self._ramp = volume.projector.ramp(self._across, width_rad)
        self.register_buffer("velocity", torch.zeros_like(volume.voxels))
        self.register_buffer("brightest", problem.experiment.zeros())
        self.register_buffer("usual_light", problem.experiment.zeros())
        self.register_buffer("boosts", problem.experiment.zeros(*self._padded[:2], len(self._along)))

    def begin_epoch(self, light: Tensor) -> None:
        """On all ranks together. `light` is that on this rank's (scans, y, x) bands."""
        territory = self._volume.territory
        self.brightest.copy_(territory.largest(light.max()))
        self.usual_light.copy_(territory.total(light.sum(0)).max() / self._scans)
        self.boosts.copy_(log_boosts(self._problem, Penalty(), torch.hypot(self._across, self._along)).exp_())

    def _add_priors_(self, gradient: Tensor, variance: float, share_done: float) -> None:
        """They are as strong as the gradient is noisy, so they fade at a high dose, and as the fit improves.

        Each is a parabola below a knee, at which its own step does not overshoot.
        """
        voxels = self._volume.voxels
        noise = math.sqrt(variance * self._scans * float(self.usual_light))
        earliness = max(0, 1 - share_done / FADING_SHARE)
        weight = PRIOR_WEIGHT * FIRST_PRIOR_FACTOR**earliness * noise / self._steps
        step = PHASE_STEP / (2 * float(self.brightest))
        knee = weight * step * LAPLACIAN_NORM * float(self._ramp.max())
        gradient.add_(variation_gradient(voxels, knee), alpha=weight)
        if earliness:  # wrong shifts leave faint lobes in empty space, which the frames hardly see
            weight *= earliness
            knee = weight * step * float((self._ramp * self.boosts).max())
            gradient[..., 1].addcmul_((voxels[..., 1] / knee).clamp_(-1, 1), self._has_flanks, value=weight)

    def _precondition_(self, gradient: Tensor) -> None:
        """It must be symmetric, or some slow modes grow.

        Dim rows get no longer steps, since a shift by part of a pixel lets the bright ones see them.
        """
        self._volume.confine_(gradient)
        depth, width, height = gradient.shape[:3]
        filters = (AMPLITUDE_STEP * self._ramp, PHASE_STEP * self._ramp * self.boosts)
        for part, gains in zip(gradient.unbind(-1), filters, strict=True):
            spectrum = torch.fft.rfftn(part, self._padded).mul_(gains)
            part.copy_(torch.fft.irfftn(spectrum, self._padded)[:depth, :width, :height])
        self._volume.confine_(gradient.div_(2 * self.brightest))  # the curvature of |z|² is 2

    def take(self, gradient: Tensor, pace: float, variance: float, share_done: float) -> None:
        """It overwrites the real-split gradient. `variance` is that of an amplitude at the detector."""
        self._add_priors_(gradient, variance, share_done)
        self._precondition_(gradient)
        nesterov_(self._volume.voxels, self.velocity, gradient.mul_(pace), MOMENTUM)
