"""The operators that carry the probe through the specimen to the detector. Waves are (frames, modes, y, x).

No FFT here is normalised, because that costs a pass over the wave. The factors are folded into arrays
that multiply the wave anyway.
"""

import math
from functools import cached_property

import torch
from torch import Tensor

from ptyrecon.physics.operator import Chunk, Operator, Pullback, Setup
from ptyrecon.physics.optics import sum_along_
from ptyrecon.physics.ramps import PhaseRamps


def _fft(wave: Tensor) -> Tensor:
    return torch.fft.fft2(wave, norm="backward")


def _ifft(spectrum: Tensor) -> Tensor:
    return torch.fft.ifft2(spectrum, norm="forward")


class Illuminate(Operator):
    """Turns the probe's spectrum, or each frame's own, into waves moved by a fraction of a pixel."""

    reads = ("positions",)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # This normalises its own FFT, and in the far field the last one too.
        transforms = 2 if setup.near_rad is None else 1
        self.ramps = PhaseRamps.on_spectrum(setup, 1, amplitude=math.prod(setup.window) ** (-transforms / 2))

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        return self.vjp(signal, chunk)[0]

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        ramps = self.ramps.of(chunk.values["positions"])

        def pullback(back: Tensor) -> Tensor:
            is_shared = signal.ndim == 3
            if is_shared and "probe" not in chunk.gradients and "positions" not in chunk.gradients:
                return torch.zeros_like(signal)  # which spares an FFT
            shares = _ifft(back).mul_(ramps)
            if "positions" in chunk.gradients:
                chunk.add_derivative("positions", self.ramps.by_shift(shares * signal))
            return sum_along_(shares, 0) if is_shared else shares

        return _ifft(signal * ramps), pullback


class Transmit(Operator):
    """Multiplies each frame's wave by its window on one slice.

    With object modes, the wave has a copy of the probe's modes for each of them.
    """

    reads = ("object", "object_modes")

    def __init__(self, setup: Setup, index: int) -> None:
        super().__init__(setup)
        self._index = index

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        return self.vjp(signal, chunk)[0]

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        patches = chunk.patches
        transmission = patches.gather(chunk.values["object"][self._index])[:, None]
        if "object_modes" in chunk.values:
            return self._through_modes(signal, transmission, chunk)

        def pullback(back: Tensor) -> Tensor:
            if "object" in chunk.gradients:
                by_patches = sum_along_(signal.mul_(back), 1)
                patches.scatter(by_patches, chunk.gradients.summed["object"][self._index])
            return back.mul_(transmission)

        return signal * transmission, pullback

    def _through_modes(self, signal: Tensor, mean: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        patches = chunk.patches
        departures = torch.view_as_complex(chunk.values["object_modes"])[:, self._index]
        factors = 1 + torch.stack([patches.gather(each) for each in departures], 1)  # (frames, modes, y, x)
        transmission = (mean * factors).repeat_interleave(signal.shape[1] // len(departures), 1)

        def pullback(back: Tensor) -> Tensor:
            by_modes = signal.mul_(back).unflatten(1, (len(departures), -1)).sum(2)
            if "object" in chunk.gradients:
                patches.scatter((by_modes * factors).sum(1), chunk.gradients.summed["object"][self._index])
            if "object_modes" in chunk.gradients:
                gradients = torch.view_as_complex(chunk.gradients.summed["object_modes"])[:, self._index]
                for mode, gradient in enumerate(gradients):
                    patches.scatter(2 * (by_modes[:, mode] * mean[:, 0]).conj_physical(), gradient)
            return back.mul_(transmission)

        return signal * transmission, pullback


class FreeSpace(Operator):
    """Propagation from one slice to the next.

    "thickness" is the logarithm of a factor on the gap. "tilt" is each frame's (y, x) walk across a gap of
    the stated width, in pixels.
    """

    reads = ("thickness", "tilt")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.transfer = setup.fresnel_factor(setup.gap_rad) / math.prod(setup.window)  # (y, x)
        self._phase_rad = setup.fresnel_phase_rad(setup.gap_rad).to(setup.device, setup.dtype)
        self._walks = PhaseRamps.on_spectrum(setup, 1, amplitude=1)

    def _phase_for(self, chunk: Chunk) -> Tensor:
        """(y, x), or (frames, 1, y, x) with a tilt."""
        phase_rad = self._phase_rad
        if "tilt" in chunk.values:
            phase_rad = phase_rad + self._walks.phase_rad(chunk.values["tilt"])
        return phase_rad * chunk.values["thickness"].exp() if "thickness" in chunk.values else phase_rad

    @cached_property
    def to_slices(self) -> Tensor:
        """(slices, y, x): the factors that carry a spectrum from the first slice to each, as stated."""
        along_y, along_x = self.setup.gap_rad
        depths = range(self.setup.slices)
        return torch.stack([self.setup.fresnel_factor((gaps * along_y, gaps * along_x)) for gaps in depths])

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        return self.vjp(signal, chunk)[0]

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        if not any(name in chunk.values for name in self.reads):
            crossed = _ifft(_fft(signal).mul_(self.transfer))
            return crossed, lambda back: _fft(_ifft(back).mul_(self.transfer))
        phase_rad = self._phase_for(chunk)
        transfer = torch.complex(phase_rad.cos(), phase_rad.sin()) / math.prod(self.setup.window)
        spectrum = _fft(signal).mul_(transfer)

        def pullback(back: Tensor) -> Tensor:
            by_spectrum = _ifft(back)
            if "thickness" in chunk.gradients:
                by_phase = -2 * spectrum.mul_(by_spectrum).imag
                chunk.add_derivative("thickness", (by_phase * phase_rad).sum()[None])
            return _fft(by_spectrum.mul_(transfer))

        return _ifft(spectrum), pullback


class FarField(Operator):
    """Propagation to a distant detector."""

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        return _fft(signal)

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        return _fft(signal), _fft


class NearField(Operator):
    """Fresnel propagation to a detector that stays with the probe, so the probe's shift is undone."""

    reads = ("positions",)

    def __init__(self, setup: Setup, rad: tuple[float, float]) -> None:
        super().__init__(setup)
        self._propagator = setup.fresnel_factor(rad)  # (y, x)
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
