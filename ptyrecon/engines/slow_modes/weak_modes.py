"""Hastens the end of probe modes that the frames no longer need.

Modes take up what is wrong with single frames. Once those have been put right, the modes fade by only a few
percent an epoch, and meanwhile hold the scan at a wrong scale. So their fall is extrapolated.
"""

import torch
from torch import Tensor

from ptyrecon.model.probe import Probe
from ptyrecon.model.unknown import Stateful

EPOCHS_AHEAD = 12
LEAST_KEPT = 0.6  # of a mode's amplitude, in one step


class WeakModes(Stateful):
    noted: Tensor  # (modes - 1,): their amplitudes as the epoch began

    def __init__(self, probe: Probe) -> None:
        super().__init__()
        self._modes = probe.by_colour
        self.register_buffer("noted", probe.value.new_zeros(probe.modes - 1))

    def _amplitudes(self) -> Tensor:
        """Of what in each is unlike the first mode of its colour, over that of the whole probe."""
        modes = self._modes.flatten(2)
        main = modes[:, :1] / modes[:, :1].norm(dim=2, keepdim=True)
        unlike = modes[:, 1:] - (modes[:, 1:] @ main.mH) * main
        return torch.linalg.vector_norm(unlike, dim=(0, 2)) / modes.norm()

    def note(self) -> None:
        self.noted.copy_(self._amplitudes())

    def hasten_(self) -> None:
        kept = (self._amplitudes() / self.noted).nan_to_num(1.0).clamp(max=1) ** EPOCHS_AHEAD
        brightness = self._modes.norm()
        self._modes[:, 1:] *= kept.clamp(min=LEAST_KEPT).view(-1, 1, 1)
        self._modes *= brightness / self._modes.norm()
