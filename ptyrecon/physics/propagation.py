"""The operators that carry the probe through the specimen to the detector. Waves are (frames, modes, y, x).

No FFT here is normalised, because that costs a pass over the wave. The factors are folded into arrays
that multiply the wave anyway.
"""

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from ptyrecon.physics.dispersion import dispersed
from ptyrecon.physics.operator import Chunk, Operator, Pullback, Setup, by_colour
from ptyrecon.physics.optics import sum_along_
from ptyrecon.physics.ramps import PhaseRamps


def _fft(wave: Tensor) -> Tensor:
    return torch.fft.fft2(wave, norm="backward")


def _ifft(spectrum: Tensor) -> Tensor:
    return torch.fft.ifft2(spectrum, norm="forward")


class Illuminate(Operator):
    """Turns the probe's spectrum, or each frame's own, into waves moved by a fraction of a pixel.

    "travel" holds each frame's (moments, 2) further moves during its exposure. Each mode has a wave for each.
    """

    reads = ("positions", "travel")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # This normalises its own FFT, and in the far field the last one too.
        transforms = 2 if setup.near_rad is None else 1
        self.ramps = PhaseRamps.on_spectrum(setup, 1, amplitude=math.prod(setup.window) ** (-transforms / 2))

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        return self.vjp(signal, chunk)[0]

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        shifts_px = chunk.values["positions"][:, None]
        if "travel" in chunk.values:
            shifts_px = shifts_px + chunk.values["travel"]
        frames, moments, _ = shifts_px.shape
        ramps = self.ramps.of(shifts_px.flatten(0, 1)).view(frames, 1, moments, *self.setup.window)
        ramps = ramps / math.sqrt(moments) if moments > 1 else ramps
        spectra = signal.unsqueeze(-3)

        def pullback(back: Tensor) -> Tensor:
            is_shared = signal.ndim == 3
            if is_shared and "probe" not in chunk.gradients and "positions" not in chunk.gradients:
                return torch.zeros_like(signal)  # which spares an FFT
            shares = _ifft(back).unflatten(1, (-1, moments)).mul_(ramps)
            if "positions" in chunk.gradients:
                chunk.add_derivative("positions", self.ramps.by_shift((shares * spectra).flatten(1, 2)))
            shares = sum_along_(shares, 2)
            return sum_along_(shares, 0) if is_shared else shares

        return _ifft((spectra * ramps).flatten(1, 2)), pullback


class Transmit(Operator):
    """Multiplies each frame's wave by its window on one slice.

    With object modes, the wave has a copy of the probe's modes for each of them.
    """

    reads = ("object", "object_modes")

    def __init__(self, setup: Setup, index: int) -> None:
        super().__init__(setup)
        self._index = index
        self._strengths = setup.strengths

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        return self.vjp(signal, chunk)[0]

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        by_mode, scatter = self._windows(chunk)
        by_state, undisperse = dispersed(by_mode, self._strengths)
        transmission = by_state.unsqueeze(3)
        waves = by_colour(signal, chunk, self.setup)

        def pullback(back: Tensor) -> Tensor:
            back = by_colour(back, chunk, self.setup)
            if any(name in chunk.gradients for name in self.reads):
                scatter(undisperse(sum_along_(waves.mul_(back), 3)))
            return back.mul_(transmission).flatten(1, 3)

        return (waves * transmission).flatten(1, 3), pullback

    def _windows(self, chunk: Chunk) -> tuple[Tensor, Callable[[Tensor], None]]:
        """(frames, object modes, y, x), and what adds the derivative by them to the chunk's."""
        patches = chunk.patches
        summed = chunk.gradients.summed
        mean = patches.gather(chunk.values["object"][self._index])[:, None]
        if "object_modes" not in chunk.values:
            return mean, lambda by_mean: patches.scatter(by_mean[:, 0], summed["object"][self._index])
        departures = torch.view_as_complex(chunk.values["object_modes"])[:, self._index]
        factors = 1 + torch.stack([patches.gather(each) for each in departures], 1)

        def scatter(by_modes: Tensor) -> None:
            if "object" in summed:
                patches.scatter((by_modes * factors).sum(1), summed["object"][self._index])
            if "object_modes" in summed:
                gradients = torch.view_as_complex(summed["object_modes"])[:, self._index]
                for mode, gradient in enumerate(gradients):
                    patches.scatter(2 * (by_modes[:, mode] * mean[:, 0]).conj_physical(), gradient)

        return mean * factors, scatter


class FreeSpace(Operator):
    """Propagation from one slice to the next.

    "thickness" is the logarithm of a factor on the gap. "tilt" is each frame's (y, x) walk across a gap of
    the stated width, in pixels.
    """

    reads = ("thickness", "tilt")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # Both are (colours, 1, y, x). A longer wave spreads more, but walks no further.
        phase_rad = torch.stack(
            [ratio * setup.fresnel_phase_rad(setup.gap_rad)[None] for ratio in setup.colours.ratios]
        )
        self._phase_rad = phase_rad.to(setup.device, setup.dtype)
        self.transfer = torch.exp(1j * phase_rad).to(setup.device, setup.dtype.to_complex())
        self.transfer /= math.prod(setup.window)
        self._walks = PhaseRamps.on_spectrum(setup, 1, amplitude=1)

    def _phase_for(self, chunk: Chunk) -> Tensor:
        """For spectra `by_colour`."""
        phase_rad = self._phase_rad
        if "tilt" in chunk.values:
            phase_rad = phase_rad + self._walks.phase_rad(chunk.values["tilt"])[:, None, None]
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
        phase_rad = self._phase_for(chunk)
        transfer = self.transfer
        if phase_rad is not self._phase_rad:
            transfer = torch.complex(phase_rad.cos(), phase_rad.sin()) / math.prod(self.setup.window)
        spectrum = by_colour(_fft(signal), chunk, self.setup).mul_(transfer)
        kept = spectrum if "thickness" in chunk.gradients else None

        def pullback(back: Tensor) -> Tensor:
            by_spectrum = by_colour(_ifft(back), chunk, self.setup)
            if kept is not None:
                by_phase = -2 * kept.mul_(by_spectrum).imag
                chunk.add_derivative("thickness", (by_phase * phase_rad).sum()[None])
            return _fft(by_spectrum.mul_(transfer).flatten(1, 3))

        return _ifft(spectrum.flatten(1, 3)), pullback


class FarField(Operator):
    """Propagation to a distant detector, with any emphasis that its grid needs."""

    def _emphasised(self, waves: Tensor) -> Tensor:
        return waves if self.setup.emphasis is None else waves * self.setup.emphasis

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        return _fft(self._emphasised(signal))

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        return self.forward(signal, chunk), lambda back: self._emphasised(_fft(back))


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
