"""Made-up faults of a detector: all that new physics takes."""

import torch

from ptyrecon.design import stages
from ptyrecon.model.correction import Correction
from ptyrecon.model.corrections import KINDS
from ptyrecon.model.dataset import Dataset
from ptyrecon.model.kind import Kind
from ptyrecon.model.stepper import MeasuredStepper
from ptyrecon.model.unknown import Scope
from ptyrecon.physics.operator import Operator, Place


class LeakCounts(Operator):
    place = Place.DETECTOR
    reads = ("leak",)

    def forward(self, signal, chunk):
        return torch.lerp(signal, signal.roll(3, 1), chunk.values["leak"])


class Leak(Correction):
    """A share of each pixel's counts turns up three rows further down."""

    name = "leak"
    scope = Scope.SHARED
    operator = LeakCounts

    def shape(self):
        return ()

    def project_(self):
        self.value.clamp_(0, 0.5)


class SlantBeam(Operator):
    place = Place.EXIT
    reads = ("slant",)

    def forward(self, signal, chunk):
        frequencies = torch.fft.fftfreq(signal.shape[-1], dtype=self.setup.dtype)
        gains = torch.exp(chunk.values["slant"][:, None, None, None] * frequencies / 2)
        return torch.fft.ifft(torch.fft.fft(signal) * gains)


class Slant(Correction):
    """Each frame is brighter on one side, by an amount of its own."""

    name = "slant"
    scope = Scope.FRAME
    operator = SlantBeam

    def shape(self):
        return ()


class LeakStepper(MeasuredStepper):
    max_step = 0.05


class LeakDataset(Dataset):
    def describe(self, result):
        return {"leak": float(result.corrections["leak"])}


class SlantStepper(MeasuredStepper):
    max_step = 0.5


def register():
    KINDS["leak"] = Kind(Leak, LeakStepper, "leak", LeakDataset)
    KINDS["slant"] = Kind(Slant, SlantStepper, "slant")
    stages.REFINABLE.extend(["leak", "slant"])
