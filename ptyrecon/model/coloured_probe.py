"""A first probe for each colour, as optics of the same aperture and the same focus would make it."""

import math

import torch
from torch import Tensor

from ptyrecon.physics.colours import Colours


def _focusing_rad(lines: Tensor, orders: Tensor) -> Tensor:
    """(pixels,): the parabola in the phase of (modes, lines, pixels) spectra, about their light's middle."""
    steps = (lines.roll(-1, -1) * lines.conj()).sum((0, 1))  # each from a pixel to the next
    weights = steps.abs() / steps.abs().sum()
    slopes_rad = (steps * steps.sum().conj()).angle()
    offsets = orders - weights @ orders
    curvature_rad = (weights * offsets) @ slopes_rad / (weights @ offsets**2).clamp(min=1)
    return curvature_rad * (offsets - 0.5) ** 2 / 2


def _along_lines(lines: Tensor, ratio: float) -> Tensor:
    """A longer wave has a wider focus, and spreads from it more."""
    side = lines.shape[-1]
    orders = torch.fft.fftfreq(side, 1 / side, dtype=torch.float64)
    from_middle = (torch.arange(side, dtype=torch.float64) - side // 2) / side
    focusing_rad = _focusing_rad(lines, orders)
    in_focus = torch.fft.ifft(lines * torch.exp(-1j * focusing_rad))
    scaled = in_focus @ torch.exp(-2j * math.pi * ratio * from_middle.outer(orders))
    scaled *= (ratio * orders).abs() <= side / 2
    centring_rad = -2 * math.pi * orders * (side // 2) / side
    return scaled * torch.exp(1j * (ratio * focusing_rad + centring_rad))


def in_colours(spectrum: Tensor, colours: Colours) -> Tensor:
    """(colours, modes, y, x), which are together as bright as the (modes, y, x) spectrum."""
    if len(colours) == 1:
        return spectrum[None]
    spectrum = spectrum.to(torch.complex128)
    by_colour = []
    for ratio, weight in zip(colours.ratios, colours.weights, strict=True):
        own = _along_lines(_along_lines(spectrum, ratio).mT, ratio).mT
        by_colour.append(own * math.sqrt(weight) * spectrum.norm() / own.norm())
    return torch.stack(by_colour)
