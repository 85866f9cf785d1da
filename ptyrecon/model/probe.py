"""The beam, as incoherent modes."""

import torch
from torch import Tensor

from ptyrecon.model.unknown import RealSplitUnknown, Scope, dot
from ptyrecon.physics.optics import power


class Probe(RealSplitUnknown):
    """The unknown is the (modes, y, x) spectrum, which is what a sub-pixel shift acts on."""

    name = "probe"
    scope = Scope.SHARED

    def waves(self) -> Tensor:
        """(modes, y, x) at the entrance surface, centred."""
        return torch.fft.ifft2(self.as_complex, norm="ortho")

    def intensity(self) -> Tensor:
        """(y, x), of all modes together."""
        return power(self.waves()).sum(0)

    def fix_gauge_(self, change: Tensor, fitted_frames: Tensor) -> None:
        """A brighter probe equals a darker object."""
        change.sub_(self.value, alpha=dot(change, self.value) / dot(self.value, self.value))
