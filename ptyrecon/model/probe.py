"""The beam, as incoherent modes of one colour or of several."""

import torch
from torch import Tensor

from ptyrecon.model.unknown import RealSplitUnknown, Scope, dot
from ptyrecon.physics.optics import power


class Probe(RealSplitUnknown):
    """The unknown is the (colours · modes, y, x) spectrum, which is what a sub-pixel shift acts on."""

    name = "probe"
    scope = Scope.SHARED

    def __init__(self, by_colour: Tensor, holds_weights: bool = False) -> None:
        super().__init__(by_colour.flatten(0, 1))
        self.colours, self.modes = by_colour.shape[:2]
        self._holds_weights = holds_weights

    @property
    def by_colour(self) -> Tensor:
        """A (colours, modes, y, x) view."""
        return self.as_complex.unflatten(0, (self.colours, self.modes))

    def colour_shares(self) -> Tensor:
        """(colours,), of its power."""
        powers = power(self.by_colour).sum((1, 2, 3))
        return powers / powers.sum()

    def share_among_colours_(self, weights: Tensor) -> None:
        """Its whole power stays."""
        gains = (weights / weights.sum() / self.colour_shares()).sqrt()
        self.by_colour.mul_(gains[:, None, None, None])

    def waves(self) -> Tensor:
        """(colours · modes, y, x) at the entrance surface, centred."""
        return torch.fft.ifft2(self.as_complex, norm="ortho")

    def intensity(self) -> Tensor:
        """(y, x), of all modes together."""
        return power(self.waves()).sum(0)

    def fix_gauge_(self, change: Tensor, fitted_frames: Tensor) -> None:
        """A brighter probe equals a darker object. Colours of known weights each keep their brightness."""
        parts = self.colours if self._holds_weights else 1
        for changed, value in zip(change.chunk(parts), self.value.chunk(parts), strict=True):
            changed.sub_(value, alpha=dot(changed, value) / dot(value, value))
