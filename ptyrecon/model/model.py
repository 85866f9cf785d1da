"""The state that the engines improve and every rank holds in full."""

import numpy as np
import torch
from torch import Tensor, nn

from ptyrecon.data.canvas import Canvas
from ptyrecon.model.objects import OBJECT_KINDS, resliced
from ptyrecon.model.real_split import ComplexUnknown
from ptyrecon.physics.optics import power


class Probe(ComplexUnknown):
    """The unknown is the (modes, y, x) spectrum, which is what a sub-pixel shift acts on."""

    def waves(self) -> Tensor:
        """(modes, y, x) at the entrance surface, centred."""
        return torch.fft.ifft2(self.value, norm="ortho")

    def intensity(self) -> Tensor:
        """(y, x), of all modes together."""
        return power(self.waves()).sum(0)


class Model(nn.Module):
    def __init__(
        self, kind: str, slices: int, canvas: Canvas, spectrum: Tensor, positions_m: np.ndarray
    ) -> None:
        """Start from empty space. The probe's spectrum also sets the precision and the device."""
        super().__init__()
        object_type = OBJECT_KINDS[kind]
        self.object = object_type(spectrum.new_full((slices, *canvas.shape), object_type.empty_space))
        self.probe = Probe(spectrum)
        self.slices, self.canvas = slices, canvas
        self.began_empty = True
        self.positions_m = positions_m  # (all frames, 2)

    def start_from(self, exponent: Tensor) -> None:
        """Take over an object of any number of slices, given as log-amplitude + i·phase."""
        self.object.assign_(resliced(exponent, self.slices))
        self.began_empty = False
