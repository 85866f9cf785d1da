"""Made-up faults of a detector: all that new physics takes."""

import torch

from ptyrecon.design import stages
from ptyrecon.model.auto_scaled import AutoScaledCorrection
from ptyrecon.model.corrections import CORRECTIONS
from ptyrecon.model.unknown import Scope
from ptyrecon.physics.operator import Operator, Place


class LeakCounts(Operator):
    place = Place.DETECTOR
    reads = ("leak",)

    def forward(self, signal, chunk):
        return torch.lerp(signal, signal.roll(3, 1), chunk.values["leak"])


class Leak(AutoScaledCorrection):
    """A share of each pixel's counts turns up three rows further down."""

    name = "leak"
    scope = Scope.SHARED
    operator = LeakCounts
    dataset = "leak"
    max_step = 0.05

    def shape(self):
        return ()

    def project_(self):
        self.value.clamp_(0, 0.5)

    @classmethod
    def describe(cls, result):
        return {"leak": float(result.corrections["leak"])}


class SlantBeam(Operator):
    place = Place.EXIT
    reads = ("slant",)

    def forward(self, signal, chunk):
        frequencies = torch.fft.fftfreq(signal.shape[-1], dtype=self.setup.dtype)
        gains = torch.exp(chunk.values["slant"][:, None, None, None] * frequencies / 2)
        return torch.fft.ifft(torch.fft.fft(signal) * gains)


class Slant(AutoScaledCorrection):
    """Each frame is brighter on one side, by an amount of its own."""

    name = "slant"
    scope = Scope.FRAME
    operator = SlantBeam
    dataset = "slant"
    max_step = 0.5

    def shape(self):
        return ()


def register():
    for kind in (Leak, Slant):
        CORRECTIONS[kind.name] = kind
        stages.REFINABLE.append(kind.name)
