"""The operators that carry the probe through the specimen to the detector. Waves are (frames, modes, y, x).

No FFT here is normalised, because that costs a pass over the wave. The factors are folded into arrays
that multiply the wave anyway.
"""

import math

import torch
from torch import Tensor

from ptyrecon.physics.operator import Chunk, Operator, Pullback, Setup
from ptyrecon.physics.optics import sum_along_
from ptyrecon.physics.patches import Patches, patches_for
from ptyrecon.physics.ramps import PhaseRamps


def _fft(wave: Tensor) -> Tensor:
    return torch.fft.fft2(wave, norm="backward")


def _ifft(spectrum: Tensor) -> Tensor:
    return torch.fft.ifft2(spectrum, norm="forward")


class Illuminate(Operator):
    """Turns the probe's (modes, y, x) spectrum into each frame's wave, moved by a fraction of a pixel."""

    reads = ("positions",)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # This normalises its own FFT, and in the far field the last one too.
        transforms = 2 if setup.near_propagator is None else 1
        self.ramps = PhaseRamps.on_spectrum(setup, 1, amplitude=math.prod(setup.window) ** (-transforms / 2))

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        return self.vjp(signal, chunk)[0]

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        ramps = self.ramps.of(chunk.values["positions"])

        def pullback(back: Tensor) -> Tensor:
            if "probe" not in chunk.gradients and "positions" not in chunk.gradients:
                return torch.zeros_like(signal)  # which spares an FFT
            shares = _ifft(back).mul_(ramps)
            if "positions" in chunk.gradients:
                chunk.add_derivative("positions", self.ramps.by_shift(shares * signal))
            return sum_along_(shares, 0)

        return _ifft(signal * ramps), pullback


class Transmit(Operator):
    """Multiplies each frame's wave by its window on one slice."""

    reads = ("object",)

    def __init__(self, setup: Setup, index: int) -> None:
        super().__init__(setup)
        self._index = index

    def _patches(self, chunk: Chunk) -> Patches:
        return patches_for(chunk.batch.corners, self.setup.window, chunk.values["object"])

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        return self.vjp(signal, chunk)[0]

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        patches = self._patches(chunk)
        transmission = patches.gather(chunk.values["object"][self._index])[:, None]

        def pullback(back: Tensor) -> Tensor:
            if "object" in chunk.gradients:
                by_patches = sum_along_(signal.mul_(back), 1)
                patches.scatter(by_patches, chunk.gradients.summed["object"][self._index])
            return back.mul_(transmission)

        return signal * transmission, pullback


class FreeSpace(Operator):
    """Propagation from one slice to the next."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.transfer = setup.slice_propagator / math.prod(setup.window)  # (y, x)

    def forward(self, signal: Tensor, chunk: Chunk | None = None) -> Tensor:
        return _ifft(_fft(signal).mul_(self.transfer))

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        return self.forward(signal), lambda back: _fft(_ifft(back).mul_(self.transfer))


class FarField(Operator):
    """Propagation to a distant detector."""

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        return _fft(signal)

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        return _fft(signal), _fft


class NearField(Operator):
    """Fresnel propagation to a detector that stays with the probe, so the probe's shift is undone."""

    reads = ("positions",)

    def __init__(self, setup: Setup, propagator: Tensor) -> None:
        super().__init__(setup)
        self._propagator = propagator  # (y, x)
        self._ramps = PhaseRamps.on_spectrum(setup, -1, amplitude=1 / math.prod(setup.window))

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        return self.vjp(signal, chunk)[0]

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        transfer = self._ramps.of(chunk.values["positions"]).mul_(self._propagator)
        spectrum = _fft(signal).mul_(transfer)

        def pullback(back: Tensor) -> Tensor:
            by_spectrum = _ifft(back)
            if "positions" in chunk.gradients:
                chunk.add_derivative("positions", self._ramps.by_shift(spectrum.mul_(by_spectrum)))
            return _fft(by_spectrum.mul_(transfer))

        return _ifft(spectrum), pullback
