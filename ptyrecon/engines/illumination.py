"""How much light falls where on the object."""

import numpy as np
import torch
from torch import Tensor

from ptyrecon.engines.problem import Problem


def mean_illumination(problem: Problem, intensity: Tensor) -> Tensor:
    """(object y, object x): the probe's (y, x) intensity, averaged over the training positions.

    Every rank knows all positions, so this convolution needs no communication.
    """
    canvas = problem.model.canvas
    corners, _ = canvas.locate(problem.model.positions_m[problem.partition.training])
    visits = np.bincount(np.ravel_multi_index(corners.T, canvas.shape), minlength=np.prod(canvas.shape))
    weights = torch.from_numpy(visits.reshape(canvas.shape) / len(corners)).to(intensity)
    spectrum = torch.fft.rfft2(weights) * torch.fft.rfft2(intensity, s=canvas.shape)
    return torch.fft.irfft2(spectrum, s=canvas.shape).clamp_(min=0)
